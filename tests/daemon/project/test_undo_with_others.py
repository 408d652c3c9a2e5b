"""Where undo meets the user's own edits, /run, /ship, /command, Resume, and a worktree's set-up and removal."""

import shutil

import pytest

from bridge.base import paths
from bridge.daemon.project import undo
from bridge.daemon.wording import NOTE_OPENING
from tests.daemon.agents.acp.rigging import (
    answer,
    deliver,
    ended,
    git,
    idle_chat,
    linked_thread,
    make_repository,
    new_chat,
    open_headless_rig,
    start,
)
from tests.daemon.agents.acp.test_advertised import send_command
from tests.daemon.agents.acp.test_worktree_chats import only_worktree, set_up_with
from tests.daemon.discord.using import said, with_button
from tests.daemon.project.projects import write
from tests.daemon.project.shipping import add_hook, set_identity, show_card, take_step
from tests.daemon.project.test_undo import offer, press

pytestmark = pytest.mark.slow


@pytest.fixture
async def rig(home):
    set_identity(home)
    async with open_headless_rig(home) as rig:
        yield rig
        print(rig.discord.describe(60))


async def test_what_the_user_saves_during_a_turn_with_no_commands_stays_and_is_not_the_chats(rig):
    make_repository(rig.project)
    (rig.project / "link.md").symlink_to("README.md")
    await start(rig)
    thread = await new_chat(rig, "!write a.txt one\n!write link.md two\n!say Busy\n!wait go")
    await answer(rig, thread, "Busy")
    write(rig.project, {"mine.txt": "mine"})
    rig.cli.release("go")
    await ended(rig, thread)
    await deliver(rig, thread, "!say Thinking\n!wait again")
    write(rig.project, {"also-mine.txt": "mine"})
    rig.cli.release("again")
    await ended(rig, thread, 2)

    card = await offer(rig, thread)
    assert "Undo turn 1" in card.text and "That changes 2 files" in card.text
    assert "the agent's tools did not touch them: `mine.txt`" in card.text
    assert "mine.txt" not in await said(rig, thread, "diff", of="chat")
    assert not any("mine.txt" in text for text in thread.texts)
    assert "**Commit** takes `README.md`, `a.txt`, `link.md` as" in (await show_card(rig, thread, message="A")).text
    await press(rig, card, "Undo")
    assert {path.name for path in rig.project.glob("*.txt")} == {"mine.txt", "also-mine.txt"}
    assert (rig.project / "README.md").read_text() == "Shop\n"


async def test_what_run_changes_during_a_turn_with_commands_stays(rig):
    await start(rig)
    thread = await new_chat(rig, "!run make\n!say Busy\n!wait go")
    approval = await with_button(rig, thread, "Approve")
    write(rig.project, {"early.txt": "by the agent's command"})
    await rig.discord.press(approval, "Approve")
    await said(rig, thread, "run", command="echo mine > mine.txt")
    await rig.post(thread, "exit code 0")
    await said(rig, thread, "diff")  # which waits for the checkpoints
    write(rig.project, {"late.txt": "by the agent's command"})
    rig.cli.release("go")
    await ended(rig, thread)
    card = await offer(rig, thread)
    await press(rig, card, "Undo")
    assert [path.name for path in rig.project.glob("*.txt")] == ["mine.txt"]
    assert "`/run` changed them meanwhile, or may have: `mine.txt`" in card.text


async def test_an_undo_waits_for_a_commit_and_can_then_be_committed_itself(rig):
    make_repository(rig.project)
    add_hook(rig.project, "pre-commit", f"until [ -e {rig.home}/go ]; do sleep 0.05; done")
    await start(rig)
    thread = await idle_chat(rig, "!write README.md Bad")
    early, card = await offer(rig, thread), await show_card(rig, thread, message="Bad")
    await take_step(rig, card, "Commit", "under way")
    refusal = await press(rig, early, "Undo")
    (rig.home / "go").touch()
    assert refusal == undo.SHIPPING
    await rig.discord.until(lambda: "Committed 1 file" in card.text)

    late = await offer(rig, thread)
    assert "show as uncommitted changes" in late.text
    await press(rig, late, "Undo")
    await take_step(rig, await show_card(rig, thread, message="Take it back"), "Commit", "Committed 1 file")
    assert git(rig.project, "show", "HEAD:README.md") == "Shop"


async def test_no_note_is_added_to_an_advertised_command(rig):
    rig.cli.behave(commands=[{"name": "team/deploy", "description": "Deploy"}])
    make_repository(rig.project)
    await start(rig)
    thread = await idle_chat(rig, worktree=True)
    git(rig.project, "worktree", "remove", str(only_worktree()))
    await rig.reaction(await send_command(rig, thread, "team/deploy"), "✅")
    await ended(rig, thread, 2)
    assert rig.cli.prompts[1] == "/team/deploy"
    await deliver(rig, thread, "!write a.txt one")
    await ended(rig, thread, 3)
    await press(rig, await offer(rig, thread), "Undo")
    await rig.reaction(await send_command(rig, thread, "team/deploy"), "✅")
    await deliver(rig, thread, "Again")
    assert "has been removed" in rig.cli.prompts[2]
    assert rig.cli.prompts[3] == "/team/deploy" and "has undone" in rig.cli.prompts[4]


async def test_resume_and_continue_tell_the_agent_of_an_undo(rig):
    await start(rig)
    thread = await new_chat(rig, "!write a.txt one\n!say Busy\n!wait never")
    await answer(rig, thread, "Busy")
    await rig.stop()
    await start(rig)
    notice = await with_button(rig, thread, "Resume")
    await press(rig, await offer(rig, thread), "Undo")
    await press(rig, notice, "Resume")
    await ended(rig, thread)
    await deliver(rig, thread, "!write b.txt two")
    await ended(rig, thread, 2)
    assert [NOTE_OPENING in prompt for prompt in rig.cli.prompts] == [False, True, False]
    await press(rig, await offer(rig, thread), "Undo")
    await ended(rig, linked_thread(rig, await said(rig, thread, "continue", prompt="Go on", where="headless")))
    assert "has undone" in rig.cli.prompts[3] and '"b.txt"' in rig.cli.prompts[3]


async def test_undoing_a_worktrees_first_turn_keeps_its_setup(rig):
    set_up_with(rig, "echo made > generated.txt")
    await start(rig)
    thread = await new_chat(rig, "!write a.txt one\n!run make", worktree=True)
    await rig.discord.press(await with_button(rig, thread, "Approve"), "Approve")
    await ended(rig, thread)
    await press(rig, await offer(rig, thread), "Undo")
    assert [path.name for path in only_worktree().glob("*.txt")] == ["generated.txt"]


async def test_a_removed_worktrees_turns_are_not_undone_and_its_encrypted_files_stay_private(rig):
    write(rig.project, {".gitattributes": "vault.txt filter=crypt\n"})
    make_repository(rig.project)
    rig.cli.behave(script=["write vault.txt celadon"])
    await start(rig)
    thread = await idle_chat(rig, worktree=True)
    card = await offer(rig, thread)
    git(rig.project, "worktree", "remove", "--force", str(only_worktree()))
    await rig.post(thread, "worktree is gone")
    diff = await said(rig, thread, "diff")
    assert "vault.txt" in diff and "celadon" not in diff
    refusal = f"Turn 1 cannot be undone. {undo.LEFT_FOLDER}"
    assert await press(rig, card, "Undo") == await said(rig, thread, "undo") == refusal

    await rig.stop()
    shutil.rmtree(paths.checkpoints_dir())  # so that the edit tools' record is shown instead
    await start(rig)
    diff = await said(rig, thread, "diff")
    assert "vault.txt" in diff and "celadon" not in diff


async def test_a_file_stays_private_in_earlier_turns_once_a_later_one_has_dropped_its_filter(rig):
    write(rig.project, {".gitattributes": "vault.txt filter=crypt\n"})
    make_repository(rig.project)
    await start(rig)
    thread = await idle_chat(rig, "!title Vault\n!write vault.txt celadon")
    await deliver(rig, thread, "!write .gitattributes nothing")
    await ended(rig, thread, 2)
    diff = await said(rig, thread, "diff", of="chat")
    assert "vault.txt" in diff and "celadon" not in diff
