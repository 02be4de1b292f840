#!/usr/bin/env python3
"""Stages 3 and 4: answer, judge and score a search file. The same program as `memtk evaluate`."""

from memory_toolkits.cli.main import console

if __name__ == "__main__":
    console("evaluate")
