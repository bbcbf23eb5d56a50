"""Batch types, tables, the baseline and the model folder: what every stage shares."""
