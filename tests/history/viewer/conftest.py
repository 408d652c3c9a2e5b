from tests.history.export.chats import chat, cursor, project, real_chat
from tests.history.viewer.serving import address

__all__ = ["address", "chat", "cursor", "project", "real_chat"]
