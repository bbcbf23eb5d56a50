"""Application protocols. `dispatch` lists them, and docs/extending.md says how to add one."""
