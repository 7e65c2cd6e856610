"""Object detection datasets: reading, auditing, splitting and writing."""
