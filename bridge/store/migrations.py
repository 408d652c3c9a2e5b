"""The format of `bridge.db`, as the steps that build it. A released step never changes: add another.

The `record` columns hold JSON of `Binding`, `Post` and `Reply`, and some facts hold JSON too. Any change to their
fields needs a step, if only an empty one, so that an earlier release knows the store for newer and leaves it alone.
"""

from bridge.versioning import Migration

APPLICATION_ID = 0x43425247  # "CBRG"

_TABLES = (
    f"PRAGMA application_id = {APPLICATION_ID}",
    "CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID",
    "CREATE TABLE bindings (chat_id TEXT PRIMARY KEY, record TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE items (
        chat_id TEXT NOT NULL, key TEXT NOT NULL, digest TEXT NOT NULL, post_count INTEGER NOT NULL,
        bubble_id TEXT, position INTEGER, is_gone INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (chat_id, key)
    ) WITHOUT ROWID""",
    "CREATE INDEX items_by_position ON items (chat_id, position)",
    """CREATE TABLE posts (
        id INTEGER PRIMARY KEY AUTOINCREMENT, chat_id TEXT NOT NULL, item TEXT NOT NULL, part INTEGER NOT NULL,
        record TEXT, digest TEXT NOT NULL, shown TEXT NOT NULL DEFAULT '', attempt TEXT, message_id INTEGER,
        UNIQUE (chat_id, item, part)
    )""",
    "CREATE INDEX posts_in_order ON posts (chat_id, id)",
    "CREATE INDEX posts_due ON posts (chat_id, id) WHERE digest != shown OR attempt IS NOT NULL",
    """CREATE TABLE replies (
        id INTEGER PRIMARY KEY, chat_id TEXT NOT NULL, receipt TEXT, is_alive INTEGER NOT NULL, record TEXT NOT NULL,
        UNIQUE (chat_id, receipt)
    )""",
    "CREATE INDEX replies_alive ON replies (id) WHERE is_alive",
)

# The first release stored no author, though it took replies only from allowed users. Without one, none would be sent.
_GIVE_OPEN_REPLIES_AN_AUTHOR = """
    UPDATE replies SET record = json_set(record, '$.author_id', :owner_id)
    WHERE json_valid(record) AND NOT coalesce(json_extract(record, '$.author_id'), 0)
    AND json_extract(record, '$.state') IN ('queued', 'sending', 'unconfirmed', 'continuing')
"""

STORE_MIGRATIONS = (
    Migration(1, "create the tables", _TABLES),
    Migration(2, "give open replies an author", [_GIVE_OPEN_REPLIES_AN_AUTHOR]),
)
