"""What lies on disk between the stages: extractions, their lineages, and analysed results."""
