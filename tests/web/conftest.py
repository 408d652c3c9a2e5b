from tests.export.chats import chat, cursor, project, real_chat
from tests.web.serving import address

__all__ = ["address", "chat", "cursor", "project", "real_chat"]
