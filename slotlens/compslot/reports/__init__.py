"""These tables and figures show the learners' scores and the concept module."""
