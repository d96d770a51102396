"""What may become of a true object or a slot in a segmentation. `measures.outcomes` decides it, and reports word it."""

FAILURES = ("merged", "split", "loose", "missed")
"""What may become of an object that is not found."""
OBJECT_OUTCOMES = ("found", *FAILURES)
SLOT_OUTCOMES = ("object", "part", "background", "empty", "duplicate")
SIZES = {"small": 0.0, "medium": 0.003, "large": 0.03}
"""The share of its image at which each size starts. They are about COCO's 32² and 96² pixels of 640 by 480."""
FOUND_IOU = 0.5
"""An object is found above this IoU. At exactly 0.5, two equal objects in one slot would both count as found."""
