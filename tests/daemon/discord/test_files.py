"""/file, /diff of git's working tree, /help and mentions."""

import pytest

from bridge.daemon.discord import compose
from bridge.daemon.discord.commands.files import MAX_DIFF_MESSAGES, NO_LONGER_CHANGED, WHY_WITHHELD
from bridge.daemon.project import privacy
from bridge.daemon.project.working_tree import NO_REPOSITORY
from bridge.demo.discord.model import walk
from tests.daemon.agents.acp.rigging import make_repository
from tests.daemon.discord.using import TOKEN, checked, restart, said, start, with_button
from tests.daemon.project.projects import PNG, make_project, write

pytestmark = pytest.mark.slow


def list_options(message):
    return [option for part in walk(message.components) for option in part.get("options", [])]


async def test_file_fetches_what_autocomplete_offers_redacted_and_in_private(rig):
    deep = "very-long-folder/" * 8 + "shot 🧺.png"
    project = make_project(rig.home, {"src/a.py": f"key = '{TOKEN}'\n", deep: PNG, ".env": "A=1", f"{TOKEN}.md": "Hi"})
    await start(rig)
    _, thread = await rig.idle_chat(workspace=str(project))
    offered = (await rig.discord.autocomplete(thread, "file", "path")).choices
    assert len(offered) == 3 and "ghp_" not in str(offered)
    fetched = [await rig.discord.command(thread, "file", path=choice["value"]) for choice in offered]
    assert {file.data for each in fetched for file in each.answers[0].attachments} == {
        PNG,
        b"key = '[REDACTED]'\n",
        b"Hi",
    }
    assert "📎 `src/a.py`\n```py\nkey = '[REDACTED]'\n```" in map(checked, fetched)

    channel = rig.discord.channel
    assert (await rig.discord.autocomplete(channel, "file", "path")).choices == []
    assert (await rig.discord.autocomplete(thread, "file", "path", by=rig.discord.stranger_id)).choices == []
    (choice,) = (await rig.discord.autocomplete(channel, "file", "path", "a.py", chat="login")).choices
    assert "src/a.py" in await said(rig, channel, "file", path=choice["value"], chat="login")
    assert await said(rig, thread, "file", path="../x") == f"`../x` was not sent. {privacy.OUTSIDE}"
    assert await said(rig, thread, "file", path=".env") == f"`.env` was not sent. {privacy.PRIVATE}"
    assert await said(rig, thread, "diff", of="git") == NO_REPOSITORY

    _, remote = await rig.idle_chat("Far away", workspace=f"vscode-remote://ssh-remote+box{project}")
    assert (
        await said(rig, remote, "file", path="src/a.py") == await said(rig, remote, "diff", of="git") == privacy.REMOTE
    )


async def test_diff_shows_shell_edits_with_a_menu_whose_files_read_inline_even_after_a_restart(rig):
    make_repository(project := make_project(rig.home, {"a.py": "a = 1\n"}))
    await start(rig)
    chat, thread = await rig.idle_chat(workspace=str(project))
    assert await said(rig, thread, "diff", of="git") == "**Fix login** · shop\n🌿 `main` · nothing uncommitted"
    write(project, {"a.py": f"a = 2\nb = '{TOKEN}'\n", ".env": "COLOUR=teal\n"})
    told = await said(rig, thread, "diff")
    assert "🌿 `main` · 2 files uncommitted, +2 −1\n- `a.py` +2 −1 · modified\n- `.env` withheld · untracked\n" in told
    assert "-a = 1\n+a = 2\n+b = '[REDACTED]'" in told and "teal" not in told

    chat.prompt("Edit")
    chat.edit_file("b.py", "", "b\n")
    chat.turn("Thanks", "Welcome.")
    (answer,) = (await rig.discord.command(thread, "diff")).answers
    assert "1 file changed 1 turn before the last" in answer.text and "2 files uncommitted" in answer.text
    await restart(rig)
    one = await rig.discord.select(answer, "a.py")
    assert checked(one) == "`a.py` +2 −1 · modified\n```diff\n@@ -1 +1,2 @@\n-a = 1\n+a = 2\n+b = '[REDACTED]'\n```"
    assert checked(await rig.discord.select(one.answers[0], ".env")).endswith(WHY_WITHHELD)
    write(project, {"a.py": "a = 1\n"})
    assert checked(await rig.discord.select(answer, "a.py")) == NO_LONGER_CHANGED


async def test_many_files_are_paged_and_a_long_one_is_read_in_parts_and_attached(rig):
    make_repository(project := make_project(rig.home))
    write(project, {f"src/{number:02}.py": "".join(f"line {n}\n" for n in range(number * 40)) for number in range(30)})
    await start(rig)
    _, thread = await rig.idle_chat(workspace=str(project))
    (answer,) = (await rig.discord.command(thread, "diff", of="git")).answers
    assert "and 18 more" in answer.text and b"+++ b/src/29.py" in answer.attachments[0].data
    parts = (await rig.discord.select(answer, "src/10.py")).answers
    await rig.discord.until(lambda: list_options(parts[-1]))
    assert len(parts) > 1 and "+line 399\n```" in parts[-1].text and not parts[-1].attachments
    await rig.discord.press(answer, "More files")
    await rig.discord.until(lambda: len(list_options(answer)) == 5)
    parts = (await rig.discord.select(answer, "src/29.py")).answers
    await rig.discord.until(lambda: parts[-1].attachments)
    assert len(parts) == MAX_DIFF_MESSAGES + 1 and b"+line 1159\n" in parts[-1].attachments[0].data


async def test_help_names_every_command_and_a_mention_gets_a_hint_that_no_agent_sees(rig):
    await start(rig)
    server, channel, bot = rig.discord, rig.discord.channel, f"<@{rig.discord.bot_id}>"
    chat, thread = await rig.idle_chat()
    (answer,) = (await server.command(thread, "help")).answers
    assert [c["name"] for c in server.commands[server.guild_id] if f"`/{c['name']}`" not in answer.text] == ["help"]

    server.say(channel, bot, by=server.stranger_id)
    own = server.start_thread("Notes")
    for place, text in ((channel, f"{bot} help"), (own, f"<@&{server.bot_role.id}>")):
        call = server.say(place, text)
        hint = await rig.post(place, compose.MENTION_ELSEWHERE)
        assert hint.reference is call and not hint.buttons
    server.say(channel, f"{bot} add a basket")
    await with_button(rig, channel, "Start an agent", compose.MENTION_BESIDE_OFFER)

    server.say(thread, f"<@&{server.bot_role.id}> ?")
    await rig.post(thread, compose.MENTION_IN_THREAD)
    await rig.reaction(server.say(thread, f"{bot}, run the tests"), "✅")
    assert len(chat.prompts) == 2 and chat.prompts[1].startswith("run the tests")
