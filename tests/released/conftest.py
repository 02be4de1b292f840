import tarfile

import pytest

from tests.released.commands import CASES, archive


@pytest.fixture(params=CASES)
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path):
    """The folder of a user of the release. The `memtk` fixture runs in it."""
    with tarfile.open(archive(release)) as packed:
        packed.extractall(tmp_path, filter="data")
    return tmp_path
