"""Fitting, calibrating and exporting a model. Needs the `train` extra."""
