"""The slash commands, by subject: `chats.py`, `agents.py`, `files.py`, `shipping.py` and `history.py`.

To add a command, write it in the `register` function of its subject's file. Access control, error messages, `/help`
and publishing to Discord all follow from that.
"""
