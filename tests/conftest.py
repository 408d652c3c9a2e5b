import gc
import inspect
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

from tests.simulators.forking import fork_daemon
from tests.simulators.memory.rig import open_memory_rig
from tests.simulators.rig import Rig, open_rig
from tests.tiers import load_profiles, mark_later_cases_slow

load_profiles()

# A script's background job ignores Ctrl+C, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

OUTSIDE = ("XDG_", "CURSOR_", "DISPLAY", "WAYLAND_DISPLAY", "SWAYSOCK", "XAUTHORITY", "DBUS_")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector away from what is imported, which it would walk again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Async tests mostly wait and the others compute, so they take turns in batches, which keeps every core busy."""
    mark_later_cases_slow(items)
    batch = {}
    for waits in (True, False):
        kind = [item for item in items if inspect.iscoroutinefunction(item.obj) == waits]
        batch |= {item: index * 48 // len(kind) for index, item in enumerate(kind)}
    # The demo plays in real time and is the longest test, so it must not be among the last to start.
    items.sort(key=lambda item: (item.path.name != "test_demo.py", batch[item]))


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
    monkeypatch.setenv("CURSOR_BRIDGE_AGENT_PATH", str(path / ".local/bin"))  # or real agents would be
    yield path
    shutil.rmtree(path, ignore_errors=True)


@pytest.fixture(autouse=True)
def quick_rigs(request, monkeypatch):
    """Fork each rig's daemon, and shorten its Discord's rate limits unless the test is marked `real_limits`."""
    monkeypatch.setattr(Rig, "_spawn", fork_daemon)
    monkeypatch.setattr(Rig, "has_real_limits", bool(request.node.get_closest_marker("real_limits")))
    if "rig" in request.fixturenames:
        monkeypatch.delenv("SSL_CERT_FILE", raising=False)  # each start would parse it, and the rig has no TLS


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


@pytest.fixture
async def memory_rig(home):
    """A daemon yet to be started in this process, whose source and route are in memory. It is the cheapest rig."""
    async with open_memory_rig(home) as rig:
        yield rig
