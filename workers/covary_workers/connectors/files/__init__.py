"""Files as a source, and JSON Lines files as a sink."""
