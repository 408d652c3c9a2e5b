"""The JSON that the history commands print, and the value that `analyze_session` returns."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bridge import LibraryConfig, analyze_session
from bridge.testing.cursor import ScriptedCursor
from tests.released.describe.command_line import run
from tests.released.describe.json_keys import describe_json
from tests.released.surface import path

CHAT = "c0ffee00-0000-4000-8000-000000000000"
OTHER_PROJECT = "/home/dev/blog"
COMMANDS = (
    "list --json",
    "list --show-context --json",
    "show ID --json",
    "search cookie --context 1 --json",
    "analyze --json",
    "analyze ID --context-usage --json",
    "analyze ID --tool-usage --json",
    "export ID --format json",
)


def describe():
    with full_profile() as folder:
        for command in COMMANDS:
            yield from describe_json(command, run(*command.replace("ID", CHAT).split(), "--data-path", folder))
        yield from _describe_fields(path("library", "analyze_session()"), analyze_session(CHAT, LibraryConfig(folder)))


def _describe_fields(name, value):
    yield name, {}
    if isinstance(value, list) and value:
        yield from _describe_fields(path(name, "[]"), value[0])
    for field in getattr(value, "__match_args__", ()):
        yield from _describe_fields(path(name, field), getattr(value, field))


@contextmanager
def full_profile():
    """A User folder whose main chat fills every list of every output, since an empty list shows no keys."""
    with TemporaryDirectory() as folder, ScriptedCursor(Path(folder, "User")) as cursor:
        with cursor.back_at(1_780_000_000), cursor.batch():
            _play(cursor.new_chat(name="Fix login", id=CHAT, model="gpt-5"))
            cursor.new_chat(OTHER_PROJECT, "Add search").turn("Add a search box", "Done.")
        yield str(cursor.user_dir)


def _play(chat):
    chat.root["promptTokenBreakdown"] = {"categories": [{"label": "Rules", "estimatedTokens": 9}], "maxTokens": 900}
    selected = {"selectionStartLineNumber": 1, "positionLineNumber": 2, "startLineNumber": 1, "endLineNumber": 2}
    context = {
        "selections": [{"uri": {"path": "/home/dev/shop/unused.py"}, "rawText": "pass", "range": selected}],
        "folderSelections": [{"relativePath": "src"}],
        "selectedImages": [{"path": "shot.png", "dimension": {"width": 8, "height": 8}}],
        "externalLinks": [{"url": "https://example.com", "title": "Report"}],
        "selectedCommits": [{"sha": "abc", "message": "Add login", "diff": "+login"}],
        "selectedPullRequests": [{"number": 1, "title": "Login", "url": "https://example.com/1", "body": "Adds it"}],
        "terminalSelections": [{"text": "1 failed", "title": "bash"}],
        "quotes": [{"markdown": "It fails"}],
        "selectedDocs": [{"name": "Flask", "url": "https://example.com/flask"}],
        "cursorRules": [{"name": "style", "body": "Be brief."}],
    }
    chat.prompt(
        "Why does login fail?",
        context=context,
        checkpointId="checkpoint",
        mcpDescriptors=[{"serverName": "tracker", "tools": ["find"]}],
        contextWindowStatusAtCreation={"tokensUsed": 100, "tokenLimit": 900},
    )
    chat.think("It may be the session.")
    chat.say("I looked.\nThe cookie has expired.\nI will renew it.", tokenCount={"inputTokens": 9, "outputTokens": 4})
    for _ in range(2):
        chat.read_file("login.py", "old\n")
    chat.edit_file("login.py", "old\n", "new\n")
    chat.tool("mcp-tracker-find", {"query": "login"}, error="No such project")
    chat.tool("web_search", {"searchTerm": "login"}, {"references": [{"title": "Hit", "url": "https://example.com"}]})
    chat.add({"capabilityType": 22})  # Cursor summarises the chat
    chat.finish()
    for number in range(20):  # enough for a second page in the viewer
        chat.turn(f"Question {number}", f"Answer {number}")
