"""What `covary feed` publishes: files, a file that grows, or a list that is polled."""
