"""Groups recent URLs that share a pattern."""
