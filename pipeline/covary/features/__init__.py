"""URLs, pages, text and named features to hashed sparse rows."""
