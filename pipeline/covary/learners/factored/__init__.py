"""The factored form of a Gaussian learner. Start at `member`."""
