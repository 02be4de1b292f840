#!/usr/bin/env python3
"""Stage 3: answer, judge and score a search file. The same program as `memtk evaluate`."""

from memory_toolkits.cli.main import console

if __name__ == "__main__":
    console("evaluate")
