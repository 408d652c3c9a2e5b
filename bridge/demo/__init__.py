"""The terminal demo: the real daemon between the scripted Cursor and the loopback Discord."""
