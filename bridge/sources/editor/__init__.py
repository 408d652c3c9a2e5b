"""The chats of Cursor's editor, read from its databases and its hooks."""
