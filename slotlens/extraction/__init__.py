"""From a model to the store: hooks, gates and mask matching."""
