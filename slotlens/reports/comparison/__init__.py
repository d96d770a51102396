"""The tables and figures that compare a study's slot models."""
