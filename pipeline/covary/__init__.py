"""Online learning for URL and page feeds whose labels arrive late."""
