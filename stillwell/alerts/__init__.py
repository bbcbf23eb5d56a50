"""Flags grouped into incidents, and the formats that they leave in."""
