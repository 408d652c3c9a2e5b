import pytest

from tests.daemon.agents.paste.desktop.node_window import node_window
from tests.daemon.discord.using import SHOP


@pytest.fixture
async def window(rig):
    """The real companion extension in the shop's window, driving the scripted Cursor."""
    async with node_window(SHOP) as window:
        window.play(rig.cursor)
        yield window
