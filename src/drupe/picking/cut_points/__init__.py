"""Bunches of litchi, and the points at which to cut their stalks."""
