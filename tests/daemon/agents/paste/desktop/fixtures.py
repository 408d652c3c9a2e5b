"""Import these by name into a test module, or into a conftest."""

import pytest

from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.paste.route import PasteRoute
from tests.daemon.agents.paste.desktop import screens
from tests.daemon.agents.paste.desktop.chats import ChatsInMemory
from tests.daemon.agents.paste.desktop.tools import Tools

TEXT = "Ship it 🚀👩‍👩‍👧\n\n日本語と中文、한국어\n\tdef f():  return 1 + 2\n$(echo `hi`) <b>&amp;</b> C++"


@pytest.fixture
async def x11(monkeypatch):
    async with screens.x11() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
async def sway(monkeypatch):
    async with screens.sway() as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield


@pytest.fixture
def chats():
    return ChatsInMemory()


@pytest.fixture
async def route(chats):
    route = PasteRoute(chats, Companion(), "enter", idle_seconds=0)
    yield route
    await route.close()


@pytest.fixture
def tools(home, monkeypatch):
    return Tools(home, monkeypatch)
