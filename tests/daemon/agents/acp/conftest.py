import pytest

from tests.daemon.agents.acp.rigging import open_headless_rig


@pytest.fixture
async def rig(home):
    """The daemon in this process, with Cursor's CLI installed, its editor never installed, and one project."""
    async with open_headless_rig(home) as rig:
        yield rig
        assert not await rig.stop() and not rig.cli.list_alive()
