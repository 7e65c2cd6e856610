"""Image augmentations on (H, W, 3) uint8 RGB arrays, with NumPy and OpenCV only."""
