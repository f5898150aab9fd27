"""What a stored state says of its URLs: those that were flagged, and the story of any one."""
