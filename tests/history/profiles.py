"""Writers for the layouts that the scripted Cursor does not make, and what the library makes of them."""

import hashlib
import json
import sqlite3
from contextlib import closing

from bridge import LibraryConfig, get_session, list_sessions


def places(**options):
    page = list_sessions(LibraryConfig(**options))
    assert page.pagination.total == len({session.id for session in page.data})
    return {session.id: session.workspace for session in page.data}


def contents(chat_id):
    return [message.content for message in get_session(chat_id).messages]


def talk(cursor, prompt="why", answer="because", **options):
    chat = cursor.new_chat(**options)
    chat.turn(prompt, answer)
    return chat


def line(role, text, *blocks):
    return json.dumps({"role": role, "message": {"content": [{"type": "text", "text": text}, *blocks]}}) + "\n"


def prompt_line(text):
    return line("user", f"<user_query>\n{text}\n</user_query>")


def transcript(home, chat_id, text, slug="home-dev-shop", name=None):
    path = home / ".cursor/projects" / slug / "agent-transcripts" / (name or f"{chat_id}/{chat_id}.jsonl")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def store(folder, messages, sidecar=None, **meta):
    blobs = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
    root = b"\x28\x96\x01" + b"".join(b"\x0a\x20" + hashlib.sha256(blob).digest() for blob in blobs)
    root += b"\x42\x20" + bytes(32)  # a turn, which is no message
    unreachable = b'{"role": "user", "content": "an old state"}'
    meta = {"agentId": folder.name, "latestRootBlobId": hashlib.sha256(root).hexdigest(), **meta}
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "store.db", isolation_level=None)) as db:
        db.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE blobs (id TEXT PRIMARY KEY, data BLOB);"
            "CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT)"
        )
        for blob in (unreachable, root, *reversed(blobs)):
            db.execute("INSERT OR IGNORE INTO blobs VALUES (?, ?)", (hashlib.sha256(blob).hexdigest(), blob))
        db.execute("INSERT INTO meta VALUES ('0', ?)", (json.dumps(meta).encode().hex(),))
    if sidecar:
        (folder / "meta.json").write_text(json.dumps(sidecar))


def workspace(cursor, name, described, **items):
    folder = cursor.user_dir / "workspaceStorage" / name
    folder.mkdir(parents=True)
    (folder / "workspace.json").write_text(json.dumps(described))
    with closing(sqlite3.connect(folder / "state.vscdb", isolation_level=None)) as db:
        db.execute("CREATE TABLE ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)")
        db.executemany("INSERT INTO ItemTable VALUES (?, ?)", [(k, json.dumps(v)) for k, v in items.items()])


def bare_chat(cursor, chat_id):
    """A root and one prompt, in no list and naming no workspace."""
    root = {"createdAt": 1_790_000_000_000, "fullConversationHeadersOnly": [{"bubbleId": "x/t:1", "type": 1}]}
    cursor.put(f"composerData:{chat_id}", root)
    cursor.put(f"bubbleId:{chat_id}:x/t:1", {"type": 1, "text": "hello"})


def listing(*chat_ids):
    return {"composer.composerData": {"allComposers": [{"composerId": chat_id} for chat_id in chat_ids]}}
