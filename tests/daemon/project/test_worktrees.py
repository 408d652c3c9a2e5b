"""Making a worktree, setting it up, and finding its parent, with the real git."""

import asyncio
import json
import os
import shutil
import sys
from dataclasses import replace
from unittest.mock import AsyncMock

import psutil
import pytest

from bridge.base import processes
from bridge.base.head import ChatHead
from bridge.daemon.project import worktree_setup, worktrees
from bridge.daemon.project.worktree_setup import SetupStep, list_git_steps, list_project_steps, run_step
from bridge.daemon.project.worktrees import move_to_parent, new_worktree
from bridge.errors import BridgeError
from tests.daemon.agents.acp.rigging import git, make_repository
from tests.daemon.discord.using import TOKEN

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="its commands are for a POSIX shell")


@pytest.fixture
def shop(home):
    (home / "my shop").mkdir()
    make_repository(home / "my shop")
    return home / "my shop"


def head_in(folder):
    return ChatHead("abc123def", "Add --force $(basket)", str(folder))


async def make(folder, home):
    async with new_worktree(head_in(folder), home / "trees", AsyncMock()) as worktree:
        return worktree


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(folder, files):
    write(folder, files)
    git(folder, "add", ".")
    git(folder, "commit", "-m", "More")


def traces(shop, home):
    lists = [("for-each-ref",), ("worktree", "list"), ("config", "--local", "--list")]
    return [git(shop, *command) for command in lists], list((home / "trees").glob("*/*"))


@pytest.mark.parametrize(
    ("ref", "prefix"),
    [("heads/agent/other", "agent/"), ("heads/agent", "agent-"), ("remotes/origin/Agent", "agent-")],
)
async def test_the_branch_avoids_one_called_agent_and_records_its_base(shop, home, ref, prefix):
    git(shop, "update-ref", f"refs/{ref}", "HEAD")
    worktree = await make(shop, home)
    assert git(worktree.root, "branch", "--show-current") == worktree.branch == f"{prefix}add-force-basket-abc123"
    assert git(shop, "config", f"branch.{worktree.branch}.gh-merge-base") == "main"


async def test_a_detached_head_gives_a_worktree_with_no_base_and_says_so(shop, home):
    git(shop, "checkout", "--detach")
    worktree = await make(shop, home)
    assert "on no branch" in worktree.remarks[0] and "gh-merge-base" not in git(shop, "config", "--list")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("unborn", "has none yet"),
        ("rebase", "A rebase is under way"),
        ("config.lock", "could not lock config file"),
        ("refs/heads/agent/add-force-basket-abc123.lock", "abc123.lock': File exists"),
        ("filter", "smudge filter vault failed"),
    ],
)
async def test_a_failed_start_names_its_cause_and_leaves_nothing(shop, home, fault, cause):
    if fault == "unborn":
        git(shop, "checkout", "--orphan", "fresh")
    elif fault == "rebase":
        git(shop, "-c", "sequence.editor=echo break >", "rebase", "--interactive", "HEAD")
    elif fault == "filter":
        commit(shop, {".gitattributes": "README.md filter=vault\n"})
        git(shop, "config", "filter.vault.smudge", "false")
        git(shop, "config", "filter.vault.required", "true")
    else:
        write(shop / ".git", {fault: ""})
    before = traces(shop, home)
    with pytest.raises(BridgeError, match=cause) as raised:
        await make(shop, home)
    assert traces(shop, home) == before and "needs a git repository" not in str(raised.value)


@pytest.mark.parametrize("error", [BridgeError, asyncio.CancelledError])
async def test_a_worktree_whose_agent_never_starts_is_removed_with_its_copies(shop, home, error):
    write(shop, {".gitignore": ".env\n", ".worktreeinclude": ".env\n", ".env": "A=1\n"})
    before = traces(shop, home)
    with pytest.raises(error):
        async with new_worktree(head_in(shop), home / "trees", AsyncMock()) as worktree:
            assert (worktree.root / ".env").exists()
            raise error("No agent")
    assert traces(shop, home) == before and (shop / ".env").exists()


async def test_a_worktree_that_holds_work_is_kept_after_a_failure(shop, home):
    with pytest.raises(BridgeError):
        async with new_worktree(head_in(shop), home / "trees", AsyncMock()) as worktree:
            write(worktree.root, {"work.py": "x"})
            raise BridgeError("No agent")
    assert (worktree.root / "work.py").exists() and worktree.branch in git(shop, "branch")


async def test_only_files_that_are_both_listed_and_ignored_are_copied(shop, home):
    patterns = "# Secrets\n.env*\n!.env.prod\nlocal/\nnotes.txt\nREADME.md\nbuild/*.key\n"
    commit(shop, {".gitignore": ".env*\nlocal/\nbuild/\n*.log\n", ".worktreeinclude": patterns})
    wanted = [".env", "web/.env.local", "local/-odd é\nname", "build/dev.key"]
    write(shop, dict.fromkeys([*wanted, ".env.prod", "notes.txt", "a.log", "build/out.js", "README.md"], "mine"))
    (shop / ".env").chmod(0o600)
    write(home, {"shared.env": "mine"})
    (shop / ".env.link").symlink_to("../shared.env")
    worktree = await make(shop, home)
    files = [path for path in worktree.root.rglob("*") if path.is_file() and path.read_text() == "mine"]
    assert {str(path.relative_to(worktree.root)) for path in files} == {*wanted, ".env.link"}
    assert (worktree.root / ".env").stat().st_mode & 0o777 == 0o600
    assert worktree.remarks == ["Copied 5 ignored files that `.worktreeinclude` lists."]


async def test_no_copy_goes_through_a_link_out_of_the_worktree(shop, home):
    (home / "outside").mkdir()
    (shop / "conf").symlink_to(home / "outside")
    commit(shop, {".gitignore": ".env\n", ".worktreeinclude": ".env\n"})
    (shop / "conf").unlink()
    write(shop, {"conf/.env": "A=1"})
    await make(shop, home)
    assert not list((home / "outside").iterdir())


async def test_too_many_listed_files_are_refused_with_the_limit(shop, home, monkeypatch):
    monkeypatch.setattr(worktrees, "MAX_INCLUDED_FILES", 1)
    write(shop, {".gitignore": "*.db\n", ".worktreeinclude": "*.db\n", "a.db": "", "b.db": ""})
    worktree = await make(shop, home)
    assert worktree.remarks == [worktrees.TOO_MUCH] and not list(worktree.root.glob("*.db"))


async def test_the_setup_file_is_read_as_cursor_documents_it(shop, home):
    commit(shop, {"web/index.html": ""})
    worktree = await make(shop / "web", home)

    def read(text, folder=shop):
        write(folder, {".cursor/worktrees.json": text})
        return [step.command for step in list_project_steps(worktree)]

    assert list_project_steps(worktree) == []
    assert read('{"setup-worktree": ["a", " ", "b"], // why\n"setup-worktree-windows": ["w"],}') == ["a", "b"]
    assert read('{"setup-worktree": ["a"], "setup-worktree-unix": []}') == []
    assert read('{"setup-worktree": "npm ci"}') == ["npm ci"]
    write(shop, {".cursor/set up.sh": ""})
    assert read('{"setup-worktree-unix": "set up.sh"}') == [f"bash '{shop}/.cursor/set up.sh'"]
    for text, cause in [("{", "not valid JSON"), ("[]", "not a JSON object"), ('{"setup-worktree": [1]}', "neither")]:
        with pytest.raises(BridgeError, match=cause):
            read(text)
    assert read('{"setup-worktree": ["own"]}', worktree.root) == ["own"]
    read(json.dumps({"setup-worktree": ["inner"]}), shop / "web")
    assert list_project_steps(worktree) == [SetupStep("inner", worktree.root / "web", shop / "web")]


@pytest.mark.slow
async def test_submodules_are_filled_in_and_a_failing_hook_is_only_a_failed_step(shop, home):
    (home / "glazes").mkdir()
    make_repository(home / "glazes")
    write(home, {".gitconfig": '[protocol "file"]\nallow = always\n'})
    git(shop, "submodule", "add", str(home / "glazes"), "vendor")
    commit(shop, {})
    write(shop, {".git/hooks/post-checkout": '#!/bin/sh\necho "$3 in $(basename "$PWD")"; exit 3\n'})
    (shop / ".git/hooks/post-checkout").chmod(0o700)
    worktree = await make(shop, home)
    submodules, hook = [await run_step(step) for step in list_git_steps(worktree)]
    assert not submodules.failure and (worktree.root / "vendor/README.md").exists()
    assert (hook.output, hook.failure) == (f"1 in {worktree.root.name}\n", "exited with code 3")


@pytest.mark.slow
async def test_a_step_gets_the_checkout_but_no_token_or_input_and_its_output_is_redacted(shop, home, monkeypatch):
    monkeypatch.setattr(processes, "_secrets", {"the-bots-own-token"})
    monkeypatch.setenv("COPY", "the-bots-own-token")
    result = await run_step(SetupStep(f'read word; echo "$ROOT_WORKTREE_PATH|$COPY|" {TOKEN}', home, shop))
    assert result.output.startswith(f"{shop}|| ") and TOKEN not in result.output and not result.failure


@pytest.mark.slow
async def test_a_step_that_floods_or_never_ends_is_ended_with_its_children(home, monkeypatch):
    flood = await run_step(SetupStep("yes", home, home))
    assert "printing over" in flood.failure and len(flood.output) <= worktree_setup.MAX_KEPT_CHARACTERS
    monkeypatch.setattr(worktree_setup, "STEP_TIMEOUT_SECONDS", 2)
    endless = await run_step(SetupStep("sleep 600 & echo $!; wait", home, home))
    child = int(endless.output)
    assert endless.failure == "was ended after 2s"
    assert not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE


async def test_a_chat_moves_to_the_parent_only_once_its_whole_worktree_is_gone(shop, home):
    commit(shop, {"web/index.html": ""})
    worktree = await make(shop / "web", home)
    head = worktree.place(head_in(shop / "web"))
    assert move_to_parent(head) is None
    shutil.rmtree(head.workspace)
    assert move_to_parent(head) is None
    shutil.rmtree(worktree.root)
    write(home, {".git": "gitdir: dotfiles\n"})
    assert move_to_parent(head) == head_in(shop / "web")
    assert move_to_parent(replace(head, worktree=replace(head.worktree, is_guess=True))) is None
    os.rename(shop, home / "elsewhere")
    assert move_to_parent(head) is None
