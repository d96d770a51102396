"""Recipes, the one training loop, the continual strategies over it, and checkpoints."""
