"""Plain functions from arrays to arrays. They know nothing of stores, and `analyses` applies them."""
