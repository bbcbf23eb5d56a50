"""Each command's arguments. It imports its machinery when it runs, so `--help` is instant."""
