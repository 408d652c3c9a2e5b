"""Layout D, Cursor 3.0: one value in the global database lists the chats of every workspace."""

from bridge.cursor.database import CursorDatabase


def read_global_list(database: CursorDatabase) -> bytes | None:
    """Return the undecoded global chat list, for `split_chat_list`."""
    return database.item("composer.composerHeaders")
