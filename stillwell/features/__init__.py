"""Facts about each one-second window. Only detectors judge them."""
