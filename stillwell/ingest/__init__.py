"""Capture bytes in; packets and protocol-neutral operations out."""
