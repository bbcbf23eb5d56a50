"""The stages joined into one pipeline, and its settings."""
