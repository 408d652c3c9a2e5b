"""Finds the chat that you half remember, by its words."""
