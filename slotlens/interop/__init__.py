"""Other people's models: their code, their checkpoint files, hooks into them, and what they return."""
