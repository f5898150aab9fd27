"""Everything in Covary that is a process: actors, the coordinator, Kafka and the commands."""
