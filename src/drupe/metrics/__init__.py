"""Detection metrics: matching predictions to ground truth, average precision and count errors."""
