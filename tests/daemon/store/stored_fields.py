"""Describes the fields of every stored record. After adding a migration step, record its format with:

    .venv/bin/python -m tests.daemon.store.stored_fields

That writes `formats/NAME-STEP.json` unless it exists. Never change the file of a step that has been released.
"""

import json
from pathlib import Path

from msgspec import inspect

from bridge.base.model import Bubble
from bridge.cursor.layouts.headless import TRANSCRIPT_MIGRATIONS, HeadlessRecord
from bridge.daemon.agents.editor.learnt import ObservedBehaviour
from bridge.daemon.mirror.binding import Binding
from bridge.daemon.mirror.posts import Post
from bridge.daemon.project.checkpoint_turns import ChatJournal
from bridge.daemon.project.runs import RunRecord
from bridge.daemon.project.ship import ShipCard
from bridge.daemon.project.ship_checks import WatchedChecks
from bridge.daemon.project.worktrees import PlannedWorktree
from bridge.daemon.protocols import Choice
from bridge.daemon.replies.continuations import Handover
from bridge.daemon.replies.new_chats import Launch
from bridge.daemon.replies.states import Reply
from bridge.daemon.store.migrations import STORE_MIGRATIONS
from bridge.daemon.store.take_backs import Origin

MIGRATIONS = {"bridge": STORE_MIGRATIONS, "headless": TRANSCRIPT_MIGRATIONS}
STORED_TYPES = {
    "bridge": {
        "bindings.record": Binding,
        "posts.record": Post,
        "replies.record": Reply,
        "facts.handovers": list[Handover],
        "facts.journal:CHAT": ChatJournal,
        "facts.launches": list[Launch],
        "facts.learnt": list[ObservedBehaviour],
        "facts.origins": list[Origin],
        "facts.last_run": RunRecord,
        "facts.ship_card": ShipCard,
        "facts.starting_worktree": PlannedWorktree,
        "facts.watched_checks": WatchedChecks,
    },
    "headless": {
        "chats.record": HeadlessRecord,
        "bubbles.shown": Bubble,
        "bubbles.whole": Bubble,
        "offers.choices": list[Choice],
    },
}


def format_file(database, step):
    return Path(__file__).with_name("formats") / f"{database}-{step}.json"


def describe_format(database):
    return {place: _describe(inspect.type_info(kind)) for place, kind in STORED_TYPES[database].items()}


def _describe(kind):
    """Return a record of that type, with a text in place of each value that lists what it can be."""
    match kind:
        case inspect.DataclassType() | inspect.StructType():
            return {field.encode_name: _describe(field.type) for field in kind.fields}
        case inspect.CollectionType():
            return [_describe(kind.item_type)]
        case inspect.TupleType():
            return [_describe(item) for item in kind.item_types]
        case inspect.DictType():
            return {"*": _describe(kind.value_type)}
        case inspect.LiteralType():
            return " | ".join(sorted(map(repr, kind.values)))
        case inspect.UnionType():
            options = [_describe(option) for option in kind.types]
            nested = [option for option in options if not isinstance(option, str)]
            return nested[0] if nested else " | ".join(sorted(options))
    return type(kind).__name__.removesuffix("Type").lower()


if __name__ == "__main__":
    for name, steps in MIGRATIONS.items():
        if not (file := format_file(name, len(steps))).exists():
            file.write_text(json.dumps(describe_format(name), indent=1, sort_keys=True) + "\n", encoding="utf-8")
