"""Inference with an exported model on images of any size, and its post-processing."""
