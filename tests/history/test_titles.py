"""How chats are named, ordered and picked out: titles, periods and projects."""

import time

import pytest

from bridge import InvalidConfigError, LibraryConfig, SessionNotFoundError, get_session, list_sessions
from bridge.cursor.heads import MAX_TITLE_CHARS
from bridge.history.sessions import resolve_project
from tests.history.profiles import prompt_line, store, talk, transcript

PROJECTS = {
    "/work/shop",
    "/work/shop/admin",
    "/work/a/api",
    "/work/b/api",
    "/work/all.code-workspace",
    "c:\\Code\\Game",
    "vscode-remote://ssh-remote+box/srv/site",
}


def titles(config=None, **options):
    return [session.title for session in list_sessions(config, **options)]


def test_a_list_is_sorted_by_start_or_by_activity_and_since_goes_by_activity(cursor):
    with cursor.back_at(1e9):
        resumed, _ = talk(cursor, name="Resumed"), talk(cursor, name="Old")
    with cursor.back_at(time.time() - 3600):
        talk(cursor, name="New")
    resumed.turn("more", "done")
    assert titles() == ["New", "Old", "Resumed"]
    assert titles(sort="active") == ["Resumed", "New", "Old"]
    assert (titles(since="7d"), titles(until="7d")) == (["New", "Resumed"], ["Old", "Resumed"])
    assert list_sessions(LibraryConfig(limit=1), since="7d").pagination.total == 2
    with pytest.raises(InvalidConfigError, match="'started' or 'active'"):
        list_sessions(sort="name")


def test_a_page_can_be_iterated_more_than_once(cursor):
    for _ in range(3):
        talk(cursor)
    page = list_sessions(LibraryConfig(limit=2))
    assert (list(page), len(list(page))) == (page.data, 2)


@pytest.mark.parametrize("name", [None, "  ", "New Agent", "New chat", "Untitled"])
def test_a_chat_with_no_real_name_is_titled_by_its_first_typed_prompt(cursor, name):
    chat = cursor.new_chat(name=name)
    chat.prompt("Cursor wrote this", isSimulatedMsg=True)
    chat.turn("\nWarm the\n\tkiln", "Warm")
    assert (get_session(chat.id).name, titles()) == (None, ["Warm the kiln"])


def test_the_cli_s_chats_and_transcripts_are_titled_too(home):
    said = [{"role": "user", "content": "<user_query>\nWarm the kiln\n</user_query>"}]
    store(home / ".cursor/chats" / ("0" * 32) / "s", said, name="New Agent")
    transcript(home, "t", prompt_line("Mix the glaze"))
    assert sorted(titles()) == ["Mix the glaze", "Warm the kiln"]


@pytest.mark.parametrize("text", ["A whole\nanswer " * 500, "x" * 5000])
def test_a_title_is_one_bounded_line(cursor, text):
    talk(cursor, name=text)
    talk(cursor, text)
    (title,) = set(titles())
    assert (MAX_TITLE_CHARS - 10 < len(title) <= MAX_TITLE_CHARS, "\n" in title, title[-1]) == (True, False, "…")


def test_a_chat_opens_by_a_title_that_only_it_has(cursor):
    named, unnamed = talk(cursor, name="Fix checkout"), talk(cursor, "Warm the kiln")
    named.subagent("Fix checkout", "A hidden namesake")
    talk(cursor, name=unnamed.id)
    assert get_session("fix  CHECKOUT").id == named.id
    assert get_session("Warm the kiln").id == get_session(unnamed.id).id == unnamed.id
    with pytest.raises(SessionNotFoundError, match="or that title"):
        get_session("Fix")
    twin = talk(cursor, name="Fix checkout")
    with pytest.raises(SessionNotFoundError, match="Several chats have the title") as caught:
        get_session("Fix checkout")
    assert named.id in str(caught.value) and twin.id in str(caught.value)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("shop", "/work/shop"),
        ("SHOP/", "/work/shop"),
        ("a/api", "/work/a/api"),
        ("all", "/work/all.code-workspace"),
        ("game", "c:\\Code\\Game"),
        ("site", "vscode-remote://ssh-remote+box/srv/site"),
        ("/work/shop/src/cart", "/work/shop"),
        ("/work/shop/admin/src", "/work/shop/admin"),
        ("C:/code/game/src", "c:\\Code\\Game"),
        ("/work/shopping", "/work/shopping"),
        ("/shop", "/shop"),
    ],
)
def test_a_project_is_known_by_its_name_or_a_folder_in_it(home, monkeypatch, given, expected):
    monkeypatch.chdir(home)
    assert resolve_project(given, PROJECTS) == expected


def test_a_name_that_two_projects_have_is_refused_with_their_paths():
    with pytest.raises(InvalidConfigError, match="/work/a/api, /work/b/api"):
        resolve_project("api", PROJECTS)


def test_inside_a_project_a_subfolder_or_a_link_means_it_and_a_misspelt_name_does_not(home, monkeypatch):
    (home / "shop/src").mkdir(parents=True)
    (home / "link").symlink_to(home / "shop")
    monkeypatch.chdir(home / "shop")
    shop = str(home / "shop")
    assert [resolve_project(given, {shop}) for given in ("src", "~/link/src", "hop")] == [shop, shop, f"{shop}/hop"]
    assert resolve_project("shop", {shop, "/work/other"}) == shop
