"""Predictions that any tool wrote to files: reading them, and aligning them with a data set's images and classes."""
