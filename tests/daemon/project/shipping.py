"""Repositories, a stand-in for gh, and steps that the tests of /run and /ship share."""

import json
import os
import sys

from bridge.daemon.project.branch import read_state
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.settings import CursorSettings
from tests.daemon.agents.acp.rigging import git, make_repository
from tests.daemon.discord.using import checked, with_button
from tests.daemon.project.projects import make_project, write

PULL_REQUEST = "https://github.com/dev/shop/pull/7"

# It takes only the flags and fields that gh 2.102's help lists, and answers in the shapes that gh prints.
GH = """#!{python} -S
import json, os, sys, time
path, arguments = {state!r}, sys.argv[1:]
state = json.load(open(path))
if not state["is_signed_in"]:
    print("To get started with GitHub CLI, please run:  gh auth login", file=sys.stderr)
    sys.exit(4)
flags = dict(word[2:].partition("=")[::2] for word in arguments if word.startswith("--") and word != "--")
known = {{"list": "head state json", "create": "base fill", "view": "json repo job log-failed"}}[arguments[1]]
assert set(flags) <= set(known.split()), flags
if arguments[:2] == ["pr", "list"]:
    print(json.dumps([{{"url": {url!r}}}] if "base" in state else []))
elif arguments[:2] == ["pr", "create"]:
    assert "base" not in state
    if gate := state.get("create_waits_for"):
        open(gate + ".reached", "w").close()
        while not os.path.exists(gate):
            time.sleep(0.05)
    json.dump(state | {{"base": flags["base"]}}, open(path, "w"))
    print({url!r})
elif arguments[:2] == ["pr", "view"]:
    print(json.dumps({{field: state["view"][field] for field in flags["json"].split(",")}}))
else:
    open(path + ".logs", "a").write(flags["repo"] + "\\n")
    assert flags == {{"repo": "github.com/dev/shop", "job": "22", "log-failed": ""}}
    print("test\\tRun tests\\t2026-01-02T03:04:05.1234567Z FAILED test_total")
"""


class FakeGh:
    def __init__(self, home, monkeypatch):
        self._state = home / "gh.json"
        self._state.write_text('{"is_signed_in": true}')
        write(home, {"bin/gh": GH.format(python=sys.executable, state=str(self._state), url=PULL_REQUEST)})
        (home / "bin" / "gh").chmod(0o755)
        monkeypatch.setenv("PATH", f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}")

    @property
    def state(self):
        return json.loads(self._state.read_text())

    def set(self, **values):
        new = self._state.with_suffix(".new")
        new.write_text(json.dumps(self.state | values))
        new.replace(self._state)

    def set_checks(self, commit, checks, **others):
        view = {"state": "OPEN", "mergeable": "MERGEABLE", "headRefOid": commit, "statusCheckRollup": checks}
        self.set(view=view | others)


def check_run(conclusion):
    return {
        "__typename": "CheckRun",
        "name": "test",
        "status": "COMPLETED" if conclusion else "IN_PROGRESS",
        "conclusion": conclusion,
        "detailsUrl": "https://github.com/dev/shop/actions/runs/11/job/22",
    }


def set_identity(home):
    (home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")


def add_remote(home, project):
    remote = home / "remote.git"
    git(home, "init", "--bare", "-b", "main", str(remote))
    git(project, "remote", "add", "origin", str(remote))
    git(project, "push", "-u", "origin", "main")
    return remote


def make_shop(home, files=None):
    set_identity(home)
    make_repository(project := make_project(home, files))
    return project


def add_worktree(home, project, branch="agent/basket"):
    git(project, "worktree", "add", "-b", branch, str(home / "basket"))
    return home / "basket"


def commit_files(folder, files, message="Change"):
    write(folder, files)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-m", message)


def add_hook(repository, name, script):
    hooks = repository / "hooks" if repository.suffix == ".git" else repository / ".git" / "hooks"
    write(hooks, {name: f"#!/bin/sh\n{script}\n"})
    (hooks / name).chmod(0o755)
    return hooks / name


async def state_of(folder, own=(), **cursor):
    async def list_own():
        return {str(folder / name) for name in own}

    return await read_state(str(folder), FileRule(CursorSettings(**cursor), str(folder)), list_own)


async def show_card(rig, thread, **options):
    before = {post.id for post in thread.posts}
    assert "The card is in" in checked(await rig.discord.command(thread, "ship", **options))
    return await rig.discord.until(
        lambda: next((post for post in thread.posts if post.text.startswith("🚢") and post.id not in before), None)
    )


async def take_step(rig, card, label, news):
    await with_button(rig, card.channel, label, "🚢")
    await rig.discord.press(card, label)
    await rig.discord.until(lambda: news in card.text)
