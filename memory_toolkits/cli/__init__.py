"""The `memtk` command."""
