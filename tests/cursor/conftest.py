from contextlib import closing

import pytest

from bridge.demo.cursor import ScriptedCursor
from tests.cursor.watching import Clock, Watcher


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["C-upsert", "C-replace", "D-upsert", "E-replace", "F-upsert", "F-replace"])
def scripted(request, tmp_path, clock):
    layout, writes = request.param.split("-")
    with ScriptedCursor(tmp_path / "User", layout, writes, clock, chunk_size=4) as cursor:
        yield cursor


@pytest.fixture
def watcher(tmp_path, clock):
    watcher = Watcher(tmp_path / "User", clock)
    with closing(watcher.reader):
        yield watcher
