from tests.desk.fixtures import chats, route, sway, tools, x11  # noqa: F401
