"""The ways that a command can reach a chat. Only `core/dispatch.py` calls them."""
