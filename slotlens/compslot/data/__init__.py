"""This package reads labelled images for class-incremental learning, splits them into tasks, and composes them."""
