"""Where a headless chat works: in a worktree, in its parent, or in a project from `headless.roots`."""

import json
import sys

import pytest

from bridge.base import paths
from bridge.daemon.agents.acp import worktree_chats
from tests.daemon.agents.acp.rigging import (
    ask_new,
    deliver,
    ended,
    git,
    idle_chat,
    linked_thread,
    make_repository,
    new_chat,
    open_rig_with_cli,
    start,
)
from tests.daemon.discord.using import TOKEN, checked, said, with_button
from tests.simulators.cursor_worktrees import add_worktree, new_worktree_chat

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform == "win32", reason="it runs POSIX commands")]


def set_up_with(rig, *commands):
    (rig.project / ".cursor").mkdir()
    (rig.project / ".cursor/worktrees.json").write_text(json.dumps({"setup-worktree": commands}))
    make_repository(rig.project)


def only_worktree():
    (folder,) = (paths.worktrees_dir() / "shop").iterdir()
    return folder


def text_of(thread):
    return "\n".join(post.text for post in thread.posts)


async def test_the_setup_shows_its_progress_and_its_failure_and_the_agent_is_told(rig):
    rig.config["sync"]["verbosity"] = "full"
    wait = "until test -e ~/go; do sleep 0.05; done"
    set_up_with(rig, 'cp "$ROOT_WORKTREE_PATH/.env" . && cat .env', wait, "cat ~/log; exit 7", "touch never")
    (rig.project / ".env").write_text("COLOUR=celadon\n")
    (rig.home / "log").write_text(f"No such package {TOKEN}\n")
    await start(rig)
    thread = await new_chat(rig, "Add a basket", worktree=True)
    await with_button(rig, thread, "Stop", "until test")
    assert not rig.cli.prompts
    (rig.home / "go").touch()
    await ended(rig, thread)
    shown, (prompt,) = text_of(thread), rig.cli.prompts
    assert "Step 3 of 4 exited with code 7. The steps after it were not run." in shown and "No such package" in shown
    assert TOKEN not in shown and "celadon" not in shown
    assert "No such package" in prompt and prompt.startswith("Add a basket")
    assert (only_worktree() / ".env").exists() and not (only_worktree() / "never").exists()
    await deliver(rig, thread, "And a till")
    assert rig.cli.prompts[1] == "And a till"


@pytest.mark.parametrize("ending", ["stopped", "failed"])
async def test_a_setup_that_is_cut_off_keeps_the_prompt_for_the_next_turn(rig, ending):
    set_up_with(rig, "sleep 600")
    await start(rig)
    thread = await new_chat(rig, "Add a basket", worktree=True)
    progress = await with_button(rig, thread, "Stop", "sleep 600")
    if ending == "stopped":
        checked(await rig.discord.press(progress, "Stop"))
    else:
        await rig.stop()
        await start(rig)
    await ended(rig, thread, ending=ending)
    assert not rig.cli.prompts
    await deliver(rig, thread, "Go on")
    (prompt,) = rig.cli.prompts
    assert "was cut off" in prompt and "Add a basket" in prompt and "Go on" in prompt


@pytest.mark.parametrize("noticed_by", ["the bridge", "a reply"])
async def test_a_chat_whose_worktree_is_removed_carries_on_in_the_parent(rig, monkeypatch, noticed_by):
    if noticed_by == "a reply":
        monkeypatch.setattr(worktree_chats, "POLLS_PER_LOOK", 10**7)
    rig.config["cursor"]["include"] = [str(rig.project)]
    make_repository(rig.project)
    await start(rig)
    thread = await idle_chat(rig, worktree=True)
    git(rig.project, "worktree", "remove", str(only_worktree()))
    if noticed_by == "the bridge":
        await rig.post(thread, "worktree is gone")
    await deliver(rig, thread, "!write till.py x")
    notice = await ended(rig, thread, 2)
    assert (rig.project / "till.py").exists() and f"main checkout, {rig.project}," in rig.cli.prompts[1]
    assert text_of(thread).count("carries on in shop itself") == 1 and "agent/" not in notice.text
    assert "till.py" in await said(rig, thread, "diff")


async def test_continue_from_a_worktree_that_is_gone_starts_in_the_parent(rig, monkeypatch):
    monkeypatch.setattr(worktree_chats, "POLLS_PER_LOOK", 10**7)
    make_repository(rig.project)
    await start(rig)
    old = await idle_chat(rig, worktree=True)
    git(rig.project, "worktree", "remove", str(only_worktree()))
    new = linked_thread(rig, await said(rig, old, "continue", prompt="Go on", where="headless"))
    await ended(rig, new)
    assert "worktree is gone" in text_of(new) and "has been removed" in rig.cli.prompts[1]
    assert rig.cli.list_events("started")[-1]["cwd"] == str(rig.project)


async def test_a_reply_to_an_editor_chat_whose_worktree_is_gone_is_continued_in_the_parent(home):
    async with open_rig_with_cli(home) as rig:
        folder = add_worktree(rig.project, home, "fix-cart")
        await start(rig)
        new_worktree_chat(rig.cursor, folder, "Cart", rig.project).turn("Fix the cart", "Done")
        old = await rig.thread("Cart")
        await ended(rig, old)
        git(rig.project, "worktree", "remove", str(folder))
        rig.discord.say(old, "!write till.py x")
        new = linked_thread(rig, checked(await rig.discord.press(await with_button(rig, old, "Continue"), "Continue")))
        await ended(rig, new)
        assert "worktree is gone" in text_of(new) and (rig.project / "till.py").exists()


@pytest.mark.parametrize("moment", ["the checkout", "the agent's start"])
async def test_what_a_kill_leaves_of_a_start_is_removed_when_the_bridge_is_back(home, moment):
    async with open_rig_with_cli(home) as rig:
        (rig.project / ".gitattributes").write_text("README.md filter=slow\n")
        make_repository(rig.project)
        await start(rig)
        await idle_chat(rig, worktree=True)
        kept = only_worktree()
        for name, text in {".gitignore": ".env", ".worktreeinclude": ".env", ".env": "A=1"}.items():
            (rig.project / name).write_text(text)

        def list_traces():
            commands = [("worktree", "list"), ("branch",), ("config", "--local", "--list")]
            return [git(rig.project, *command) for command in commands], list(kept.parent.iterdir())

        if moment == "the checkout":
            wait = f"touch {home}/held; until test -e {home}/go; do sleep 0.05; done; cat"
            git(rig.project, "config", "filter.slow.smudge", wait)
        else:
            rig.cli.behave(session_seconds=60)
        before = list_traces()
        await rig.discord.command(rig.discord.channel, "new", prompt="Add a till", worktree=True, wait=False)
        await rig.discord.until(lambda: (home / "held").exists() or len(rig.cli.list_events("started")) > 1)
        await rig.stop(kill=True)
        try:
            assert list_traces() != before
            await start(rig)
            await rig.discord.until(lambda: list_traces() == before)
        finally:
            (home / "go").touch()


async def test_new_offers_the_repositories_in_the_roots_that_the_config_allows(rig):
    code = rig.project.parent
    for name in ("blog", "payroll", "deep/nested"):
        (code / name / ".git").mkdir(parents=True)
    rig.config["headless"] = {"roots": ["~/code", "~/typo"]}
    rig.config["cursor"]["exclude"] = [str(code / "payroll")]
    await start(rig)
    choices = (await rig.discord.autocomplete(rig.discord.channel, "new", "project")).choices
    assert sorted(choice["name"] for choice in choices) == ["blog", "shop"]
    assert "No project matches" in await ask_new(rig, "Go", project=str(code / "payroll"))
    assert "Folder 2 of `headless.roots` cannot be read" in await said(rig, rig.discord.channel, "status")
    (code / "cloned since").mkdir()
    make_repository(code / "cloned since")
    form = await rig.discord.command(rig.discord.channel, "new", project="cloned since")
    await ended(rig, linked_thread(rig, checked(await rig.discord.submit(form, {"Prompt": "!write a.py x"}))))
    assert (code / "cloned since/a.py").exists()
