import pytest


@pytest.fixture
def rig(memory_rig):
    """Here the daemon has a source and a route in memory, so these tests hold for any."""
    return memory_rig
