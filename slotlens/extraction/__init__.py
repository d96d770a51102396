"""Extraction runs a model, records its slots and gates, matches slots to objects, and writes all to a store."""
