"""Apache Kafka: the source, the sink, the publisher and a local broker."""
