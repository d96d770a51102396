"""Tidy tables in; figures, LaTeX and HTML out. Nothing here computes a metric."""
