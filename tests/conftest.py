import gc
import inspect
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.simulators.forking import fork_daemon
from tests.simulators.rig import Rig, open_rig

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A script's background job ignores Ctrl+C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

OUTSIDE = ("XDG_", "CURSOR_", "DISPLAY", "WAYLAND_DISPLAY", "SWAYSOCK", "XAUTHORITY", "DBUS_")


def pytest_collection_modifyitems(items):
    """Async tests mostly wait and the others compute, so they take turns in batches, which keeps every core busy."""
    batch = {}
    for waits in (True, False):
        kind = [item for item in items if inspect.iscoroutinefunction(item.obj) == waits]
        batch |= {item: index * 48 // len(kind) for index, item in enumerate(kind)}
    items.sort(key=batch.__getitem__)
    gc.freeze()  # or each collection walks every imported module again


@pytest.fixture(autouse=True)
def home(monkeypatch):
    """An empty home folder and no desktop, so that no test meets the developer's own Cursor, keyring or screen."""
    # Short, because a socket's path is limited to about 100 bytes.
    path = Path(tempfile.mkdtemp(prefix="cb-", dir="/tmp")).resolve()
    for name in [name for name in os.environ if name.startswith(OUTSIDE)]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # or each subprocess compiles every import again
    monkeypatch.setenv("HOME", str(path))
    monkeypatch.setenv("PYTHON_KEYRING_BACKEND", "keyring.backends.fail.Keyring")
    monkeypatch.setenv("CURSOR_BRIDGE_EDITOR", str(path / "cursor"))  # or a real Cursor would be found
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(autouse=True)
def forked_daemons(monkeypatch):
    monkeypatch.setattr(Rig, "_spawn", fork_daemon)


@pytest.fixture
def layout():
    """Parametrize a test on `layout` to run its rig on others."""
    return "F"


@pytest.fixture
async def rig(home, layout):
    """A scripted Cursor with its Desktop Bridge on, the loopback Discord, and a daemon yet to be started."""
    async with open_rig(home, layout, writes="replace" if layout == "C" else "upsert") as rig:
        yield rig
        print(rig.log)
