import pytest

from bridge.demo.cursor import Hooks
from tests.simulators.rig import open_rig


@pytest.fixture
async def hooked(home):
    """A daemon's rig with the hooks installed, and no other route."""
    async with open_rig(home, desktop=False) as rig, Hooks() as hooks:
        rig.env["PATH"] = ""  # so that no real `cursor` gets the extension
        assert (await rig.run("install"))[0] == 0
        yield rig, hooks
        print(rig.log)
