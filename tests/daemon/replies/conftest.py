import pytest

from tests.simulators.memory.rig import open_memory_rig


@pytest.fixture
async def rig(home):
    """Here the daemon has a source and a route in memory, so these tests hold for any."""
    async with open_memory_rig(home) as rig:
        yield rig
