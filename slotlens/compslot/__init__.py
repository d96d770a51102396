"""CompSLOT learns concept slots on a frozen ViT, and makes them a teacher for any continual classifier."""

from slotlens.store.schema import KMEANS, TRUE_CELLS, UNTRAINED

PLAIN_LEARNER, COMPSLOT = "plain", "compslot"
"""These are a learner's strategies: without the teacher, and with it."""
LABELS, ORACLE, SHUFFLED = "labels", "oracle", "shuffled"
CONTROL_TEACHERS = {LABELS: "class labels", ORACLE: "true concepts", SHUFFLED: "shuffled teacher"}
"""These strategies put another teacher in the concept module's place. Each has a name for reports."""
SIMPLECIL = "simplecil"
"""In this `variant`, a learner's score is that of class means of the frozen features, on the same images."""
CONCEPT_FACTOR = "concept"
OTHER_SOURCES = "other_sources"
"""In this `variant`, slots that show the same source crop are not each other's neighbours."""
BINDING_CONTROLS = (UNTRAINED, KMEANS, TRUE_CELLS)
"""The concept module's IoU and purity stand beside those of these passes."""
CONTINUAL_SCORES, SUITE_SCORES = ("aa", "ca", "ff"), ("hn", "hr", "ha", "r")
