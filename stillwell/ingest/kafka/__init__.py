"""Captures carried over Kafka. Only `settings` and `messages` work without the extra."""
