"""Rounds: the plan, the label join, one shard's work and one merge."""
