from tests.history.export.chats import chat, cursor, project, real_chat

__all__ = ["chat", "cursor", "project", "real_chat"]
