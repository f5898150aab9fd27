"""Online PCA and kernel PCA."""
