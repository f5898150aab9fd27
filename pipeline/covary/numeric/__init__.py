"""The compiled arithmetic that the learners and kernel PCA share."""
