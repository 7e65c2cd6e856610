"""Frame sources: iterators of `Frame` over cameras, network streams and recordings."""
