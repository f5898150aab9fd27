"""Apache Kafka: the log, the outlet, the publisher and a local broker."""
