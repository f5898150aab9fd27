"""What turns an example into a prediction."""
