import re

import pytest

from bridge import export_session
from bridge.history.export.options import FORMATS
from bridge.history.export.scrub import anonymizer
from tests.history.export.chats import each, everywhere, exported, put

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
        (None, "open /Users/Jane Doe/a.py, C:/Users/Jane van Doe/b and /home/Éva O'Doe", "open ~/a.py, ~/b and ~"),
        (None, r'cd /Users/jane\ doe/app; ls "/Users/jane doe/app"', 'cd ~/app; ls "~/app"'),
        (None, "cp /Users/bob src/a; ls /home/ann and Docs/b", "cp ~ src/a; ls ~ and Docs/b"),
        (None, "/Users/alice/.cursor/projects/Users-alice-shop/x", "~/.cursor/projects/Users-user-shop/x"),
        (None, "projects/home-ann-app projects/-home-ann", "projects/home-user-app projects/-home-user"),
        (None, "c-Users-Jane-Doe-app, the home-page-link", "c-Users-user-app, the home-page-link"),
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


@pytest.mark.parametrize(
    "clue",
    [
        'ls "/Users/jane doe/x"',
        r"ls /Users/jane\ doe",
        r"C:\Users\jane doe\x",
        "file:///Users/jane%20doe/x",
        "/home/jane.doe/x",
    ],
)
@pytest.mark.first_case_quick
def test_a_name_that_one_path_shows_whole_is_hidden_whole_in_the_others(cursor, home, clue):
    chat = cursor.new_chat("/work/shop", "In Users-jane-doe-shop")
    chat.prompt("Open /Users/jane doe/x and projects/Users-jane-doe-shop, then cp /Users/bob src/a")
    chat.say(clue)
    path = export_session(chat.id, output=home, anonymize_paths=True)
    assert "Open ~/x and projects/Users-user-shop, then cp ~ src/a" in path.read_text()
    assert "doe" not in path.name + path.read_text()


def test_a_path_and_a_slug_that_agree_show_where_a_name_ends(chat):
    chat.turn("Open /Users/jane doe/x", "It is in projects/Users-jane-doe-shop")
    texts = [message["content"]["text"] for message in exported(chat, anonymize_paths=True)["messages"]]
    assert texts == ["Open ~/x", "It is in projects/Users-user-shop"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("mark", "@pytest.mark.slow"),
        ("mark", "from pytest import mark\nmark = mark(1)  # Mark it, then mark the rest with <mark>"),
        ("mark", "npm i mark@2.1.0 mark@latest mark-js; src/mark/index.ts; owner = mark.owner"),
        ("max", "sorted by max, max(a, b), max-width, MAX_SIZE"),
        ("will", "Will it work? It will."),
        ("ada", "ada.parse(x); url.ada; ada(1); ada_url; text-ada-001; ada = 1"),
        ("node", "USER node\nnpm i node@latest; created by node"),
        ("mark", "git@github.com:acme/shop.git root@box:/# lodash@4 ssh -T git@github.com"),
        ("mark", "-rw-r--r-- 1 root wheel 5 Jun 1 mark"),
    ],
)
def test_a_name_stays_where_it_is_a_word_or_code(name, text):
    assert anonymizer(f"/home/{name}/shop")(text) == text


@pytest.mark.parametrize("name", ["mark", "bob"])
@pytest.mark.parametrize(
    "text",
    [
        "NAME@laptop:~$ ls",
        "(venv) NAME@laptop:/srv/shop$ ls",
        "ok\nNAME@laptop shop % ls",
        "[NAME@fedora shop]$ ls",
        "NAME@DESKTOP-1 MINGW64 /c/shop",
        "laptop:shop NAME$ ls",
        "NAME@NAMEs-MacBook-Pro shop % ls",
        r'{"output":"ok\nNAME@laptop:~$ ls"}',
        "ssh -p 22 NAME@10.0.0.2",
        "-rw-r--r--  1 NAME  staff  5 Jun 1 a.py",
        "total 8\ndrwxr-xr-x@ 12 NAME NAME 64 Jun 1 src",
        "uid=1000(NAME) gid=1000(NAME) groups=1000(NAME),27(sudo)",
    ],
)
def test_anybody_is_hidden_in_a_prompt_or_a_listing(name, text):
    assert anonymizer("/home/mark/shop")(text.replace("NAME", name)) == text.replace("NAME", "user")


@pytest.mark.parametrize(
    "text",
    [
        "USER=mark",
        "mark\n",
        "$ whoami\nmark\n$ ",
        "/tmp/pytest-of-mark/pytest-0 ~mark/bin",
        "chown -R mark:mark . && psql --username=mark",
        "-rw-r--r-- 1 root mark 5 Jun 1 a.py",
        "https://github.com/mark/shop # TODO(mark): mail mark@example.com",
        '{"owner": "mark"}',
    ],
)
def test_a_known_name_that_is_also_a_word_is_hidden_where_it_is_a_name(text):
    assert anonymizer("/home/mark/shop")(text) == text.replace("mark", "user")


@pytest.mark.parametrize(
    ("name", "text", "hidden"),
    [
        ("mark", "Author: Mark Lane <mark.lane@example.com>", "Author: user <user@example.com>"),
        ("mark", "Thanks, Mark. Mark it done.", "Thanks, user. Mark it done."),
        ("alice", "Alice pushed alice/fix, said alice.", "user pushed user/fix, said user."),
        ("jdoe", "com.jdoe.app jdoe_backup", "com.user.app user_backup"),
    ],
)
def test_the_less_a_name_is_like_a_word_the_more_places_it_is_hidden_in(name, text, hidden):
    assert anonymizer(f"/home/{name}/shop")(text) == hidden


def test_an_anonymised_export_keeps_its_code_and_says_that_it_is_anonymised(cursor):
    chat = cursor.new_chat("/home/mark/shop")
    chat.turn("bob@laptop:~$ pytest /home/mark/shop", "Add `@pytest.mark.slow`")
    chat.tool("mcp-github-list", {"owner": "mark", "tag": "mark"}, {})
    written = export_session(chat.id, format="markdown", anonymize_paths=True)
    for words in ("user@laptop:~$ pytest ~/shop", "@pytest.mark.slow", "**Anonymised:**"):
        assert words in written
    assert "Anonymised" not in export_session(chat.id, format="markdown")
    document = exported(chat, anonymize_paths=True)
    assert (document["anonymized"], each(document, "toolCalls")[0]["input"]) == (True, {"owner": "user", "tag": "mark"})


def test_a_home_in_an_unusual_place_is_hidden(home):
    assert anonymizer(None)(f"{home}/shop") == "~/shop"


@pytest.mark.parametrize("format", FORMATS)
def test_no_export_can_drive_a_terminal(cursor, format):
    chat = everywhere(cursor, "a\x1b[2Jb\x1b]0;title\x07c\x9b31md\x1b\x08\x7fe")
    assert not re.search("[\x00-\x08\x0b-\x1f\x7f-\x9f]", export_session(chat.id, format=format))


def test_json_keeps_control_characters_escaped(chat):
    chat.prompt("a\x1b[31mb\x9bc")
    assert exported(chat)["messages"][0]["content"]["text"] == "a\x1b[31mb\x9bc"
