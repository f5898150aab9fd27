"""Dense figures about a URL, which the blend weighs beside its members."""
