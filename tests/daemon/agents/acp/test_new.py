"""Starting a headless chat, and finding it again."""

import asyncio
import json

import pytest

from bridge.base import paths
from bridge.daemon.agents.acp.program import NO_CLI
from bridge.daemon.discord import offers
from bridge.daemon.dispatch import NEEDS_HEADLESS
from bridge.daemon.replies.new_chats import ALREADY_PRESSED
from bridge.demo.cursor import Hooks
from tests.daemon.agents.acp.rigging import ask_new, ended, git, idle_chat, linked_thread, make_repository, start
from tests.daemon.discord.using import checked, overview_with, said, with_button

pytestmark = pytest.mark.slow


async def test_a_worktree_keeps_the_agents_edits_on_a_branch_of_their_own(rig):
    rig.config["cursor"]["include"] = [str(rig.project)]
    rig.config["headless"] = {"idle_minutes": 0.01}
    await start(rig)
    assert "needs a git repository" in await ask_new(rig, "Go", worktree=True)
    make_repository(rig.project)
    assert NEEDS_HEADLESS in await ask_new(rig, "Go", worktree=True, where="editor")
    assert "Choose one of these" in await ask_new(rig, "Go", worktree=True, model="none such")
    assert git(rig.project, "branch", "--format=%(refname:short)") == "main"
    thread = await idle_chat(rig, "Add $(basket)\n!write cart.py x", worktree=True)
    await rig.discord.until(lambda: not rig.cli.list_alive())
    await rig.stop()
    (folder,) = (paths.worktrees_dir() / "shop").iterdir()
    assert (folder / "cart.py").exists() and not (rig.project / "cart.py").exists()
    assert git(folder, "branch", "--show-current") == f"agent/{folder.name}" and folder.name.startswith("add-basket-")
    assert f"shop · agent/{folder.name}" in thread.starter.text


async def test_a_headless_chat_is_once_in_each_list_and_its_edits_are_in_its_diff(rig):
    (rig.project / "old.py").write_text("a = 1\n")
    await start(rig)
    thread = await idle_chat(rig, "Zebra\n!title Stripes\n!write new.py b = 1\n!write old.py a = 2\n!say Painted")
    assert (await said(rig, thread, "chats")).count("Stripes") == 1
    assert (await overview_with(rig, "Done")).text.count(f"<#{thread.id}>") == 1
    assert len((await rig.discord.autocomplete(thread, "open", "chat")).choices) == 1
    diff = await said(rig, thread, "diff")
    assert "--- /dev/null\n+++ b/new.py\n@@ -0,0 +1 @@\n+b = 1\n" in diff and "-a = 1\n+a = 2" in diff
    assert b"Painted" in (await rig.discord.command(thread, "export")).answers[0].attachments[0].data
    (listed,) = json.loads((await rig.run("list", "--json"))[1])["data"]
    assert (listed["name"], listed["workspace"]) == ("Stripes", str(rig.project))
    assert (await rig.run("find", "zebra"))[1].count("Stripes") == 1
    assert "Painted" in (await rig.run("show", listed["id"]))[1]


async def test_our_hook_does_not_wait_in_a_headless_chat(rig, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert (await rig.run("install"))[0] == 0
    await start(rig)
    await idle_chat(rig)
    (prompt,), (started,) = rig.cli.list_requests("session/prompt"), rig.cli.list_events("started")
    async with Hooks() as hooks:
        for known_as in (prompt["sessionId"], started["env"]["CURSOR_CONVERSATION_ID"]):
            stop = {"conversation_id": known_as, "status": "completed", "loop_count": 0}
            assert await asyncio.wait_for(hooks.fire("stop", stop), 10) == {}
    assert [run.stderr for run in hooks.runs] == [b"", b""]


async def test_a_message_in_the_channel_gets_an_offer_which_starts_one_agent_with_its_latest_words(rig):
    await start(rig)
    channel = rig.discord.channel
    rig.discord.say(channel, "From a stranger", by=rig.discord.stranger_id)
    message = rig.discord.say(channel, "Add a baskit")
    offer = await with_button(rig, channel, "Start an agent", "in **shop**")
    assert offer.reference is message and not rig.cli.prompts
    rig.discord.edit(message, "Add a basket")
    answers = await asyncio.gather(*(rig.discord.press(offer, "Start an agent") for _ in range(2)))
    refused, started = sorted(map(checked, answers))
    await ended(rig, linked_thread(rig, started))
    assert refused == ALREADY_PRESSED and rig.cli.prompts == ["Add a basket"]
    await rig.discord.until(lambda: not offer.buttons)


async def test_a_message_written_while_the_bridge_was_off_gets_one_offer_with_a_menu_of_projects(rig):
    (blog := rig.home / "blog").mkdir()
    rig.config["projects"].append({"path": str(blog), "channel_id": rig.discord.channel_id})
    await start(rig)
    await rig.stop()
    deleted, _ = (rig.discord.say(rig.discord.channel, text) for text in ("Never mind", "Write a post"))

    def list_offers():
        return [post for post in rig.discord.channel.posts if "Start one" in post.text]

    for _ in range(2):
        await start(rig)
        await rig.discord.until(lambda: len(list_offers()) >= 2)
        await rig.polls()
        await rig.stop()
    await start(rig)
    first, second = list_offers()
    rig.discord.delete(deleted)
    assert checked(await rig.discord.select(first, "blog")) == offers.DELETED
    assert "**blog**" in checked(await rig.discord.select(second, "blog"))
    assert [each["cwd"] for each in rig.cli.list_events("started")] == [str(blog)]


async def test_a_post_in_a_forum_gets_the_offer_too(rig):
    forum = rig.discord.add_channel("agents", forum=True)
    rig.config["projects"][0]["channel_id"] = forum.id
    await start(rig)
    post = rig.discord.start_thread("Basket", "Add a basket", parent=forum)
    await rig.discord.press(await with_button(rig, post, "Start an agent"), "Start an agent")
    await rig.discord.until(lambda: rig.cli.prompts == ["Add a basket"])


async def test_doctor_says_how_to_install_the_cli_or_sign_in_and_needs_no_editor(rig):
    async def examine():
        checks = json.loads((await rig.run("doctor", "--json", "--config", str(rig.config_path)))[1])["checks"]
        return {check["name"]: check for check in checks}

    await start(rig)
    checks = await examine()
    assert [checks[name]["status"] for name in ("cursor", "daemon", "headless")] == ["ok"] * 3
    rig.cli.behave(is_signed_out=True)
    assert (await examine())["headless"]["fix"] == "Run `agent login` on that machine."
    (rig.home / ".local/bin/agent").unlink()
    checks = await examine()
    assert (checks["headless"]["fix"], checks["cursor"]["status"]) == (NO_CLI, "fail")
