"""Progressive validation: score each example, then learn from it."""
