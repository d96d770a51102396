"""Analyses turn a store into tidy tables of measures, with their controls and intervals. `catalogue` lists them."""
