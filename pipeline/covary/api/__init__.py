"""The Python API. It loads neither Ray nor Kafka."""
