"""Labelled images for class-incremental learning: their layouts on disk, tasks, and composed benchmarks."""
