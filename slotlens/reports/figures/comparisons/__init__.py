"""Figures that set several series (each a model under a strategy) against each other, over their seeds."""
