import re

import pytest

from bridge import export_session
from bridge.export.anonymize import anonymizer
from bridge.export.options import FORMATS
from tests.export.chats import each, everywhere, exported, put

TOKEN = "ghp_" + "a1B2c3D4e5" * 4
KEY_LINE = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"


@pytest.mark.parametrize("format", FORMATS)
def test_a_secret_is_redacted_in_every_field_unless_asked_otherwise(cursor, format):
    chat = everywhere(cursor, f"see {TOKEN}")
    assert TOKEN[4:] not in export_session(chat.id, format=format)
    assert export_session(chat.id, format=format, redact=False).count(TOKEN[4:]) > 20


def test_a_secret_in_a_title_stays_out_of_the_file_s_name(cursor, home):
    chat = cursor.new_chat(name=TOKEN)
    assert export_session(chat.id, output=home).name == f"redacted-{chat.id}.json"


def test_secrets_are_found_where_they_are_split_or_only_named(chat, project):
    key = f"-----BEGIN PRIVATE KEY-----\n{KEY_LINE}\n{KEY_LINE}\n-----END PRIVATE KEY-----"
    put(project / "key.pem", key)
    lines = {"selectionStartLineNumber": 2, "positionLineNumber": 2}
    chat.prompt(key, context={"selections": [{"uri": {"path": f"{project}/key.pem"}, "range": lines}]})
    chat.shell("env", f"\x1b[32m{TOKEN[:9]}\x1b[0m{TOKEN[9:]}")
    chat.tool("mcp-db-connect", {"login": {"password": "hunter2-x"}, "sort_key": "name"}, {})
    text = export_session(chat.id)
    assert [secret for secret in (KEY_LINE, TOKEN[9:], "hunter2-x") if secret in text] == []
    assert each(exported(chat), "toolCalls")[1]["input"]["sort_key"] == "name"


def test_the_account_s_id_in_a_code_search_stays_out(chat):
    chat.tool("codebase_search", {"query": "login", "repositoryInfo": {"repoOwner": "auth0|user_01"}}, {})
    assert each(exported(chat, redact=False), "toolCalls")[0]["input"] == {"query": "login"}


@pytest.mark.parametrize("format", FORMATS)
def test_anonymising_hides_the_user_in_every_field(cursor, format):
    chat = everywhere(cursor, "/Users/mkowalski/shop/a.py by MKowalski", "/Users/mkowalski/shop")
    assert "kowalski" not in export_session(chat.id, format=format, anonymize_paths=True).lower()


def test_a_user_named_like_a_word_of_the_format_leaves_it_valid(cursor):
    chat = cursor.new_chat("/home/assistant/shop")
    chat.turn("Hi", "Hello")
    assert exported(chat, anonymize_paths=True)["messages"][1]["type"] == "assistant"


@pytest.mark.parametrize(
    ("workspace", "text", "hidden"),
    [
        (None, "cat /home/ann/a.py /Users/bob.b/b /root/c", "cat ~/a.py ~/b ~/c"),
        (None, r"C:\Users\Jane Doe\app and C:\\Users\\jd\\app", r"~\app and ~\\app"),
        (None, "file:///c%3A/Users/jd/app /mnt/c/Users/jd/app", "file://~/app ~/app"),
        (None, r'"a\n/home/ann/b"', r'"a\n~/b"'),
        (None, "src/home/index.ts https://a.example/home/page", "src/home/index.ts https://a.example/home/page"),
        ("/Users/dev/app", "npm run dev > /dev/null", "npm run dev > /dev/null"),
        ("/Users/dev/app", "projects/Users-dev-app/x", "projects/Users-user-app/x"),
        ("/home/dev/app", "drwxr-xr-x 2 dev dev 64 dev", "drwxr-xr-x 2 user user 64 dev"),
        ("/home/dev/app", "dev@laptop:~$ ls", "user@laptop:~$ ls"),
        ("vscode-remote://ssh-remote+box/home/ann/app", "box/home/ann/app annual", "box/home/user/app annual"),
        (r"C:\Users\Jane Doe\app", r"C:\Users\Jane Doe, by jane doe", "~, by user"),
    ],
)
def test_anonymising(workspace, text, hidden):
    assert anonymizer(workspace)(text) == hidden


def test_a_home_in_an_unusual_place_is_hidden(home):
    assert anonymizer(None)(f"{home}/shop") == "~/shop"


@pytest.mark.parametrize("format", FORMATS)
def test_no_export_can_drive_a_terminal(cursor, format):
    chat = everywhere(cursor, "a\x1b[2Jb\x1b]0;title\x07c\x9b31md\x1b\x08\x7fe")
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", export_session(chat.id, format=format))


def test_json_keeps_control_characters_escaped(chat):
    chat.prompt("a\x1b[31mb\x9bc")
    assert exported(chat)["messages"][0]["content"]["text"] == "a\x1b[31mb\x9bc"
