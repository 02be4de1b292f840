#!/usr/bin/env python3
"""Stage 2: retrieve memories for each question. The same program as `memtk search`."""

from memory_toolkits.cli.main import console

if __name__ == "__main__":
    console("search")
