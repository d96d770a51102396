"""One run of any kind of recipe: from its file, through its stages, to checkpoints that can be opened again."""
