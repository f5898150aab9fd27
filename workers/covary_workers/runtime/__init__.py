"""The coordinator: its loop, one round, recovery, commands, snapshots and start-up."""
