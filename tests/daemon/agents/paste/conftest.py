from tests.daemon.agents.paste.desktop.fixtures import chats, route, sway, tools, x11  # noqa: F401
