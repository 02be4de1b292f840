"""Construction, search and evaluation, and the workspace that they write."""
