"""Fitting a model and exporting it."""
