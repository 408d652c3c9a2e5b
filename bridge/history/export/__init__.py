"""Exports of a chat with its full context."""
