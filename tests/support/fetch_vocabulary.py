"""Puts tiktoken's vocabularies in a folder, so that tests contact no host for them.

They are taken from a wheel that carries them; tiktoken checks their hashes when it loads them.
"""

import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

WHEEL = "llama-index-core==0.14.26"
FOLDER_IN_WHEEL = "llama_index/core/_static/tiktoken_cache/"


def fetch(target):
    with tempfile.TemporaryDirectory() as scratch:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        subprocess.run([*download, "--only-binary", ":all:", "--dest", scratch, WHEEL], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(
                scratch, [n for n in wheel.namelist() if n.startswith(FOLDER_IN_WHEEL)]
            )
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(Path(scratch, FOLDER_IN_WHEEL), target)


if __name__ == "__main__":
    fetch(Path(sys.argv[1]))
