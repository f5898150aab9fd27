"""What an operator watches: metrics and alarms, kept by the coordinator."""
