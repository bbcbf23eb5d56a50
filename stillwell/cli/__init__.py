"""The `stillwell` command."""
