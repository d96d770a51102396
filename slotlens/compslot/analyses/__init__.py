"""These analyses measure the concept module and the learners."""
