"""The comparison lets additions through, and names everything else."""

import json
from dataclasses import make_dataclass

import pytest

from bridge import BridgeError
from tests.released.describe.command_line import describe_help
from tests.released.describe.daemon import describe_slash_command
from tests.released.describe.json_keys import describe_json
from tests.released.describe.python_names import describe_value
from tests.released.releases import RELEASES
from tests.released.surface import find_breaks


def breaks(describe, old, new):
    return find_breaks(dict(describe("it", old)), dict(describe("it", new)))


async def awaited(chat, limit=20, *, redact=True): ...


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        (lambda chat, limit=20, offset=0, *, force=False, redact=True: None, []),
        (lambda chat=None, limit=20, redact=True: None, []),
        (lambda chat, *, redact=True: None, ["it > limit: is gone"]),
        (lambda id, limit=20, *, redact=True: None, ["it > chat: is gone", "it > id: is now required"]),
        (lambda chat, offset=0, limit=20, *, redact=True: None, ["it > limit: position was 1, and is now 2"]),
        (lambda chat, *, limit=20, redact=True: None, ["it > limit: position was 1, and is now absent"]),
        (lambda chat, /, limit=20, *, redact=True: None, ["it > chat: by_name was True, and is now absent"]),
        (lambda chat, limit=20, *, redact=True, format: None, ["it > format: is now required"]),
        (lambda chat, limit=20, *, redact=False: None, ["it > redact: default was True, and is now False"]),
        (
            lambda chat, limit, *, redact=True: None,
            ["it > limit: default was 20, and is now absent", "it > limit: is now required"],
        ),
        (awaited, ["it: call was plain, and is now await"]),
    ],
)
def test_a_function(today, expected):
    assert breaks(describe_value, lambda chat, limit=20, *, redact=True: None, today) == expected


def test_a_dataclass_may_only_grow_at_its_end():
    old = make_dataclass("Hit", ["id", "match"])
    assert breaks(describe_value, old, make_dataclass("Hit", ["id", "match", ("score", int, 0)])) == []
    assert breaks(describe_value, old, make_dataclass("Hit", ["id"])) == [
        "it > () > match: is gone",
        "it > match: is gone",
    ]
    assert "it > () > id: position was 0, and is now 1" in breaks(
        describe_value, old, make_dataclass("Hit", ["match", "id"])
    )


def test_an_error_keeps_its_attributes_and_its_base():
    def error(base, attribute):
        return type("Error", (base,), {"__init__": lambda self, path: setattr(self, attribute, path)})

    old = error(BridgeError, "path")
    assert breaks(describe_value, old, error(BridgeError, "file")) == ["it > path: is gone"]
    assert "it: bases was ['BridgeError', 'Exception'], and is now ['Exception']" in breaks(
        describe_value, old, error(Exception, "path")
    )


HELP = """Arguments:
  [ID]  A chat's id.

Options:
  -f, --format <json|html>
                 Unlike --output, it is not guessed.
  --limit N      Show at most this many.
                 [default: 20]
  --offset N     Skip these.
  --force        Replace files.
"""


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Replace files.", "Overwrite.\n  --new N  Another.", None),
        ("json|html", "json|text|html", None),
        ("json|html", "json|text", "it > --format: choices was ['json', 'html'], and is now ['json', 'text']"),
        ("-f, ", "", "it > -f: is gone"),
        ("--limit", "--most", "it > --limit: is gone"),
        ("20", "50", "it > --limit: default was 20, and is now 50"),
        ("Skip these.", "Skip these.  [default: 1]", "it > --offset: default was unset, and is now 1"),
        ("--offset N", "--offset <1|2>", "it > --offset: choices was absent, and is now ['1', '2']"),
        ("--force", "--force WHAT", "it > --force: takes was nothing, and is now a value"),
        ("chat's id.", "chat's id.  [required]", "it > argument 1: is now required"),
    ],
)
def test_a_command(before, after, expected):
    found = breaks(describe_help, HELP, HELP.replace(before, after))
    assert expected in found if expected else not found


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"max_length": 300}, []),
        ({"max_length": 100}, ["it > query: most was 200, and is now 100"]),
        ({"required": True}, ["it > query: is now required"]),
        ({"name": "words"}, ["it > query: is gone"]),
    ],
)
def test_a_slash_command(change, expected):
    option = {"name": "query", "type": 3, "max_length": 200}
    old, new = ({"type": 1, "options": [each]} for each in (option, option | change))
    assert breaks(describe_slash_command, old, new) == expected


@pytest.mark.parametrize(
    ("today", "expected"),
    [
        ('{"data": [{"id": "b", "score": 1}], "total": 2}', []),
        ('{"data": [{"chatId": "a"}]}', ["json > it > data > [] > id: is gone"]),
        ('{"data": [{"id": 1}]}', ["json > it > data > [] > id: types was ['text'], and is now ['number']"]),
        ("", ["json > it: is gone"]),
    ],
)
def test_json_output(today, expected):
    assert breaks(describe_json, '{"data": [{"id": "a"}]}', today) == expected


@pytest.mark.parametrize(
    "name",
    [
        "library > bridge.get_session",
        "testing > bridge.testing.rig.Rig > start",
        "commands > cursor-bridge > service",
        "config > sync > poll_interval",
        "discord > /search > query",
        "discord > button retry:1.0",
        "json > export ID --format json > messages > [] > toolCalls",
        "json > status --json > queue",
        "viewer > GET /chat",
    ],
)
def test_what_is_taken_out_of_a_release_is_named_once(name):
    for release in RELEASES:
        released = json.loads((release / "surface.json").read_bytes())
        rest = {each: facts for each, facts in released.items() if not f"{each} > ".startswith(f"{name} > ")}
        assert find_breaks(released, rest) == [f"{name}: is gone"]
