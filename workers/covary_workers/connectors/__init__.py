"""Where records come from and where predictions go: each a `Source` and a `Sink`."""
