"""A chat in a worktree is its repository's, in every view of the history."""

import json

import pytest
from typer.testing import CliRunner

from bridge import LibraryConfig, get_session, list_sessions
from bridge.cli.main import app
from bridge.history.viewer.server import serve
from tests import needs
from tests.history.profiles import store, talk
from tests.history.viewer.serving import get
from tests.simulators.cursor_worktrees import add_worktree, new_worktree_chat, run_git


@pytest.fixture
def shop(home):
    needs.program("git")
    return home / "code" / "shop"


@pytest.fixture
def chat(home, cursor, shop):
    talk(cursor, "zebra", workspace=str(home / "code/blog"), name="Other")
    chat = new_worktree_chat(cursor, add_worktree(shop, home, "fix-cart"), "In a worktree")
    chat.turn("zebra", "Done")
    return chat


def run(*arguments):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    return result.output


def names(workspace):
    return {session.name for session in list_sessions(LibraryConfig(workspace=workspace))}


def test_it_is_listed_under_its_repository_and_its_own_folder_also_once_that_is_gone(chat, shop):
    for is_gone in (False, True):
        if is_gone:
            run_git(shop, "worktree", "remove", chat.workspace)
        session = get_session(chat.id)
        assert (session.workspace, session.project, session.branch) == (chat.workspace, str(shop), "fix-cart")
        assert names(shop) == names(chat.workspace) == {"In a worktree"}


def test_the_commands_take_the_repositorys_name(chat, shop, home):
    (listed,) = json.loads(run("list", "--workspace", "shop", "--json"))["data"]
    assert (listed["repository"], listed["branch"]) == (str(shop), "fix-cart")
    for command in ("search", "find"):
        found = run(command, "zebra", "--workspace", "shop", "--json")
        assert "In a worktree" in found and "Other" not in found
    assert json.loads(run("analyze", "--workspace", "shop", "--json"))["sessionCount"] == 1
    assert f"{shop} · fix-cart" in run("show", chat.id)
    run("export", "--all", "--workspace", str(shop), "--format", "json", "--output", str(home / "out"))
    (exported,) = (home / "out").glob("*.json")
    assert json.loads(exported.read_text())["environment"]["repository"] == str(shop)


def test_a_worktree_that_has_its_repositorys_name_does_not_make_that_ambiguous(chat, cursor, shop, home):
    new_worktree_chat(cursor, add_worktree(shop, home, "other", name="shop")).turn("Hi", "Hello")
    assert len(json.loads(run("list", "--workspace", "shop", "--json"))["data"]) == 2


async def test_the_viewer_groups_it_with_its_repository_and_names_its_branch(chat):
    async with serve(LibraryConfig()) as address:
        home_page = (await get(address.url))[1]
        assert "<h2>shop</h2>" in home_page and "zz99" not in home_page and "fix-cart" in home_page
        for page in (f"chat?id={chat.id}", f"analysis?id={chat.id}", "search?q=zebra"):
            assert "shop · fix-cart" in (await get(address.url + page))[1]


def test_what_a_chat_records_needs_no_folder_and_stays_on_its_host(cursor):
    host = "vscode-remote://ssh-remote+box"
    remote = new_worktree_chat(cursor, f"{host}/tmp/wt/a1", "Remote", recorded_repository="/srv/shop")
    remote.turn("Hi", "Hello")
    older = talk(cursor, name="Older", workspace="/home/dev/shop")
    older.root["gitWorktree"] = {"worktreePath": "/home/dev/.cursor/worktrees/shop/b2", "branchName": "feat-b2"}
    older.save()
    places = {session.name: (session.project, session.branch) for session in list_sessions()}
    assert places == {"Remote": (f"{host}/srv/shop", "a1"), "Older": ("/home/dev/shop", "feat-b2")}


def test_a_chat_of_the_cli_and_one_whose_worktree_was_never_seen_are_placed_too(cursor, home, shop):
    folder = add_worktree(shop, home, "fix-cart")
    store(home / ".cursor/chats/x/cli", [{"role": "user", "content": "Hi"}], {"cwd": str(folder), "title": "CLI"})
    talk(cursor, workspace=str(shop), name="Main")
    gone = talk(cursor, workspace=str(folder.with_name("old")), name="Gone")
    assert names(shop) == {"CLI", "Main", "Gone"}
    assert get_session(gone.id).project == str(shop)
