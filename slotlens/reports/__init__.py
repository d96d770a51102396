"""Reports turn tidy tables into figures, LaTeX and HTML. Nothing here computes a metric."""
