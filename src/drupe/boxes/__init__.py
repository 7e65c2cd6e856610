"""Bounding boxes as arrays: the `Detections` type, IoU, matching, NMS and weighted boxes fusion."""
