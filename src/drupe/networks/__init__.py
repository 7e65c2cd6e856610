"""Detection networks in PyTorch."""
