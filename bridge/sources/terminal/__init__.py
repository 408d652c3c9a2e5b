"""The chats of Cursor's interactive CLI."""
