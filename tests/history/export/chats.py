"""Profiles for the tests of exports, analysis and the viewer. Import the fixtures by name."""

import json
from pathlib import Path

import jsonschema
import pytest

from bridge import export_session
from bridge.cursor.locate import default_user_dir
from bridge.demo.cursor import ScriptedCursor, rows
from tests.needs import ROOT, sample

SCHEMA = ROOT / "docs" / "export.schema.json"
MARKUP = '"><img src="http://127.0.0.1:9/x" onerror="window.hacked=1"></script><script>window.hacked=1</script>'
HOSTILE = f"{MARKUP}\n\n[run](javascript:window.hacked=1) ![pixel](http://127.0.0.1:9/p.png) <javascript:alert(1)>"


@pytest.fixture
def cursor(home):
    """At the usual place, with a clock that moves a second at each look."""
    with ScriptedCursor(default_user_dir()) as scripted, scripted.back_at(1_780_000_000):
        yield scripted


@pytest.fixture
def project(home):
    (home / "shop").mkdir()
    return home / "shop"


@pytest.fixture
def chat(cursor, project):
    return cursor.new_chat(str(project), "Fix login")


@pytest.fixture
def real_chat(cursor):
    return cursor.load(json.loads(sample("cursor-3.6-chat.json").read_text()))


def exported(chat, **options):
    """The JSON export, held to the published schema."""
    document = json.loads(export_session(getattr(chat, "id", chat), **options))
    jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text())).validate(document)
    return document


def each(document, key):
    return [item for message in document["messages"] for item in message[key]]


def put(path: Path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def everywhere(cursor, value, workspace="/home/dev/shop"):
    """A chat with `value` in every place where a chat can have text."""
    cursor.put("aicontext.personalContext", value, "ItemTable")
    chat = cursor.new_chat(workspace, value, model=value)
    chat.root["promptTokenBreakdown"] = {"categories": [{"label": value, "estimatedTokens": 9}], "maxTokens": 900}
    context = {
        "selections": [{"uri": rows.uri(f"/gone/{value}"), "rawText": value}],
        "folderSelections": [{"relativePath": value}],
        "selectedImages": [{"path": value}],
        "externalLinks": [{"url": value}, {"url": "javascript:window.hacked=1", "title": value}],
        "selectedCommits": [{"sha": "abc", "message": value, "diff": value}],
        "selectedPullRequests": [{"title": value, "url": value, "body": value}],
        "terminalSelections": [{"text": value, "title": value}],
        "quotes": [{"markdown": value}],
        "selectedDocs": [{"name": value}],
        "cursorRules": [{"name": value, "body": value}],
    }
    chat.prompt(value, context=context, checkpointId=value, mcpDescriptors=[{"serverName": value, "tools": [value]}])
    chat.think(value)
    chat.say(f"{value}\n\n```{value}\n{value}\n```")
    chat.shell(value, value)
    chat.read_file(value, value)
    chat.edit_file(value, "old\n", value)
    chat.tool(value, {value: [{"deep": value}]}, error=value)
    chat.tool("web_search", {"searchTerm": value}, {"references": [{"title": value, "url": value}]})
    chat.tool("task_v2", {"description": value}, {"agentId": value})
    chat.plan(value)
    chat.fail(value)
    return chat
