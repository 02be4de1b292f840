"""One module for each row of targets in docs/performance.md."""
