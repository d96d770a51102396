"""CompSLOT learns concept slots on a frozen ViT, and makes them a teacher for any continual classifier."""

PLAIN_LEARNER, COMPSLOT = "plain", "compslot"
"""These are a learner's strategies: without the teacher, and with it."""
CONCEPT_FACTOR = "concept"
OTHER_SOURCES = "other_sources"
"""In this `variant`, slots that show the same source crop are not each other's neighbours."""
CONTINUAL_SCORES, SUITE_SCORES = ("aa", "ca", "ff"), ("hn", "hr", "ha", "r")
