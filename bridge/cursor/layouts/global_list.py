"""Layout D, Cursor 3.0: one value in the global database lists the chats of every workspace."""

from bridge.cursor.database import Database


def value(database: Database) -> bytes | None:
    """For `heads.entries`."""
    return database.item("composer.composerHeaders")
