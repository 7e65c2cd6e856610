"""Synthetic images, videos and RGB-D scenes with exact ground truth."""
