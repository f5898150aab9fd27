"""The shard and compaction actors, their typed clients, and Ray."""
