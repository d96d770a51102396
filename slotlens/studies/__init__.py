"""Many runs: the grid of a study, the work that it shares, the executors, and its report."""
