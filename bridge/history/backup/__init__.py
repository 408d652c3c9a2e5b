"""Copies chats to the backup, and erases them from it."""
