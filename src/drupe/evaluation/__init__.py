"""Evaluation of a detector on labeled images."""
