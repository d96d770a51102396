"""Scenes with their true masks and factors, and the task splits of the benchmarks."""
