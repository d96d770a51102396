"""CompSLOT: concept slots on a frozen ViT, as a teacher for any continual classifier."""
