"""A study is a grid of runs. This package plans its jobs, shares their work, runs them and compares the results."""
