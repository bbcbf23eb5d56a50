"""Delimited text: historian exports, the testbed's network CSV, and labels."""
