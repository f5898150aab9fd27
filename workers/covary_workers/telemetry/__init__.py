"""What a running pipeline knows of itself, and the reports that are made from it."""
