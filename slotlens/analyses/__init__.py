"""Stores in, tidy tables out: the measures with their controls and intervals. `catalogue` lists them."""
