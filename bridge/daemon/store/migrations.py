"""The format of `bridge.db`, as the steps that build it. A released step never changes: add another.

The `record` columns hold JSON of `Binding`, `Post` and `Reply`, and some facts hold JSON too. Any change to their
fields needs a step, if only an empty one, so that an earlier release knows the store for newer and leaves it alone.
"""

from bridge.base.versioning import FieldMoves, Migration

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

# Earlier releases posted no failed command, so a thread must not take those that it has passed for new.
_LEAVE_OLD_FAILURES_OUT = """
    UPDATE bindings SET record = json_set(record, '$.mirror.position.failures_from', NULL) WHERE json_valid(record)
"""

_REPLY_PARTS = {
    "text": "content.text",
    "voice": "content.voice",
    "edited_at": "content.edited_at",
    "next_text": "content.late_edit",
    "is_withdrawn": "content.is_withdrawn",
    "wait": "hold.kind",
    "waited_for": "hold.turn_id",
    "is_interrupted": "hold.is_interrupted",
    "steered_turn": "hold.steered_turn_id",
    "written_at_question": "hold.question_seen",
    "held_at_question": "hold.question_offered",
    "holds": "hold.question_count",
    "rejects_request": "hold.rejects_request",
    "confirmed_at": "hold.confirmed_at",
    "is_urgent": "hold.is_urgent",
    "route": "attempt.route",
    "may_misaim": "attempt.may_misaim",
    "attempted_at": "attempt.at",
    "doubts": "attempt.unconfirmed_count",
    "prompts_before": "attempt.prompts_before",
    "receipt": "attempt.receipt",
    "sent_with": "attempt.sent_with",
    "joined_text": "attempt.joined_text",
    "continued_from": "attempt.continued_from",
    "reason": "note.reason",
    "details": "note.details",
    "can_continue": "note.can_continue",
    "cannot_hurry": "note.cannot_hurry",
    "is_quiet": "note.is_quiet",
    "shares_note": "note.is_shared",
}
_MIRROR_PARTS = {
    "spares_owner": "defers_owner_join",
    "mirror.floor": "mirror.position.floor",
    "mirror.prompt_id": "mirror.position.prompt_id",
    "mirror.prompted_at": "mirror.position.prompted_at",
    "mirror.updated_at": "mirror.position.updated_at",
    "mirror.rewinds": "mirror.position.rewinds",
    "mirror.gaps": "mirror.position.gaps",
    "mirror.verbosity": "mirror.position.verbosity",
    "mirror.fingerprint": "mirror.position.fingerprint",
    "mirror.pictures_from": "mirror.position.pictures_from",
    "mirror.found": "mirror.position.recovered_post_hashes",
    "mirror.heard": "mirror.position.early_answers",
    "mirror.progress": "mirror.progress.key",
    "mirror.setup": "mirror.progress.model_and_mode",
    "mirror.done_todos": "mirror.progress.done_todos",
    "mirror.earlier_todos": "mirror.progress.earlier_todos",
    "mirror.notice": "mirror.notice.key",
    "mirror.notice_at": "mirror.notice.posted_at",
    "mirror.ended_at": "mirror.notice.ended_at",
    "mirror.owes_ping": "mirror.notice.is_ping_pending",
    "mirror.recheck_at": "mirror.notice.recheck_at",
    "mirror.is_old_news": "mirror.notice.skips_ending",
}

STORE_MIGRATIONS = (
    Migration(1, "create the tables", _TABLES),
    Migration(
        2,
        "give open replies an author, leave old failed commands out, and split replies and mirrors into parts",
        [_GIVE_OPEN_REPLIES_AN_AUTHOR, _LEAVE_OLD_FAILURES_OUT],
        [
            FieldMoves("replies", "id", "record", _REPLY_PARTS),
            FieldMoves("bindings", "chat_id", "record", _MIRROR_PARTS),
        ],
    ),
)
