"""A user's machine and Discord server as a few text files: how to save them, and how to bring them back.

A store is full of times, and a reply that has grown old is held back. So that the store can be used exactly as it was
written, both the release and today's daemon run on a clock that is set to the same day.
"""

import json
import re
import shlex
import sqlite3
import sys
import sysconfig
import time
from contextlib import asynccontextmanager, closing
from pathlib import Path

import platformdirs

from bridge.demo.discord import LoopbackClock, LoopbackMessage, Thread
from bridge.demo.discord.model import ChannelType, MessageType
from tests.simulators.rig import open_rig

THAT_DAY = 1_780_000_000
PRELUDE = """
import socket, time
socket.gethostname = lambda: "laptop"
time.time = lambda real=time.time: real() + {offset}
"""
MESSAGE_FIELDS = ("id", "content", "flags", "embeds", "components", "reacted", "mentions", "pinned")
THREAD_FIELDS = ("id", "name", "owner_id", "created_at", "archive_timestamp", "active_at", "auto_archive_duration")


def store_file():
    return platformdirs.user_state_path("cursor-bridge") / "bridge.db"


def transcripts_file():
    return store_file().with_name("headless.db")


def hooks_file():
    return Path.home() / ".cursor" / "hooks.json"


def _places():
    """What stands for this machine's paths in a kept file, the innermost first."""
    places = {"PYTHON": sys.executable, "SCRIPTS": sysconfig.get_path("scripts")}
    places |= {"STATE": store_file().parent, "HOME": Path.home()}
    return {f"@{name}@": str(place) for name, place in places.items()}


def write_kept(file, text):
    for placeholder, place in _places().items():
        text = text.replace(place, placeholder)
    file.write_text(text, encoding="utf-8")


def fill_in(text, quote=str):
    for placeholder, place in _places().items():
        text = text.replace(placeholder, quote(place))
    return text


def _write_json(file, value):
    write_kept(file, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def _read_json(file):
    return json.loads(file.read_text(encoding="utf-8"))


@asynccontextmanager
async def open_rig_on_that_day(seconds_later=0):
    """A rig whose only route is the hook. The server's own ids come from a clock that stands still, so they repeat."""
    is_running, offset = False, THAT_DAY + seconds_later - time.time()
    clock = LoopbackClock(lambda: time.time() + offset if is_running else THAT_DAY - 1)
    async with open_rig(Path.home(), desktop=False, clock=clock, rate_limits=False) as rig:
        is_running = True
        rig.cursor.clock = clock.now
        rig.env["PATH"] = ""  # so that no real `cursor` or `systemctl` is run
        yield rig


async def start_daemon(rig):
    await rig.start(prelude=PRELUDE.format(offset=rig.discord.clock.now() - time.time()))


def save(folder, rig):
    write_kept(folder / "hooks.json", hooks_file().read_text(encoding="utf-8"))
    write_kept(folder / "store.sql", _dump_database(store_file()))
    write_kept(folder / "headless.sql", _dump_database(transcripts_file()))
    _write_json(folder / "cursor.json", [_dump_chat(chat) for chat in rig.cursor.chats.values()])
    _write_json(folder / "discord.json", _dump_discord(rig.discord))


def restore(folder, rig):
    for file in (hooks_file(), store_file()):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    hooks_file().write_text(fill_in((folder / "hooks.json").read_text(encoding="utf-8"), _quote_in_json))
    restore_database(folder / "store.sql", store_file())
    if (folder / "headless.sql").exists():
        restore_database(folder / "headless.sql", transcripts_file())
    for chat in _read_json(folder / "cursor.json"):
        rig.cursor.load(chat)
    _load_discord(rig.discord, _read_json(folder / "discord.json"))


def restore_database(dump, path):
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript(fill_in(dump.read_text(encoding="utf-8")))


def _quote_in_json(word):
    return json.dumps(shlex.quote(word))[1:-1]


def _dump_database(path):
    with closing(sqlite3.connect(path)) as store:
        marks = [(name, *store.execute(f"PRAGMA {name}").fetchone()) for name in ("application_id", "user_version")]
        dump = "\n".join([*(f"PRAGMA {name} = {value};" for name, value in marks), *store.iterdump(), ""])
    return re.sub(r"(?<=[(,])X'([0-9A-F]+)'", _spell_blob, dump)


def _spell_blob(match):
    """Write a blob as text, so that it can be read and this machine's paths can be taken out of it."""
    text = bytes.fromhex(match[1]).decode().replace("'", "''")
    return f"CAST('{text}' AS BLOB)"


def _dump_chat(chat):
    """In the form that `ScriptedCursor.load` takes."""
    return {
        "head": chat.head | {"workspaceIdentifier": {"uri": {"fsPath": chat.workspace}}},
        "data": chat.root | {"fullConversationHeadersOnly": chat.order},
        "bubbles": [chat.bubble(header["bubbleId"]) for header in chat.order],
        "content_blobs": {},
    }


def _server_ids(discord):
    return {name: getattr(discord, name) for name in ("guild_id", "bot_id", "owner_id", "channel_id")}


def _dump_discord(discord):
    threads = [
        {name: getattr(thread, name) for name in THREAD_FIELDS} | {"type": thread.type, "members": list(thread.members)}
        for thread in discord.threads.values()
    ]
    messages = [
        {name: value for name in MESSAGE_FIELDS if (value := getattr(message, name))}
        | {"channel": message.channel.id, "author": message.author.id, "type": message.type}
        | ({"reference": message.reference.id} if message.reference else {})
        for channel in [discord.channel, *discord.threads.values()]
        for message in channel.messages
    ]
    return {"server": _server_ids(discord), "threads": threads, "messages": messages}


def _load_discord(discord, kept):
    assert _server_ids(discord) == kept["server"], "The loopback Discord must make its first ids in the same order."
    for fields in kept["threads"]:
        members, kind = dict.fromkeys(fields["members"], fields["created_at"]), ChannelType(fields["type"])
        discord.threads[fields["id"]] = Thread(**fields | {"parent": discord.channel, "members": members, "type": kind})
    for fields in kept["messages"]:
        channel = discord.threads.get(fields["channel"], discord.channel)
        linked = {"channel": channel, "author": discord.users[fields["author"]], "type": MessageType(fields["type"])}
        message = LoopbackMessage(**fields | linked | {"reference": discord.messages.get(fields.get("reference"))})
        discord.messages[message.id], channel.last_message_id = message, message.id
        channel.messages.append(message)
    for thread in discord.threads.values():
        thread.starter = discord.messages.get(thread.id)
