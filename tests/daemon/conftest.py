import pytest

from bridge.daemon.agents.editor.hooks.config_file import install_hooks
from bridge.demo.cursor import Hooks
from tests.simulators.rig import open_rig


@pytest.fixture
async def hooked(home):
    """A daemon's rig with the hooks installed, and no other route."""
    async with open_rig(home, desktop=False) as rig, Hooks() as hooks:
        rig.env["PATH"] = ""  # so that the daemon finds no real `cursor`
        install_hooks()
        yield rig, hooks
        print(rig.log)
