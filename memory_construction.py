#!/usr/bin/env python3
"""Stage 1: build one layer's memories. The same program as `memtk construct`."""

from memory_toolkits.cli.main import console

if __name__ == "__main__":
    console("construct")
