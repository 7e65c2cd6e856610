"""File input and output: atomic writes, output directories and tables."""
