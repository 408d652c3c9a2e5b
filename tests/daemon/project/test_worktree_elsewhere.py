"""A chat that works in one of Cursor's worktrees shows its files, though its window is on the repository."""

import pytest

from bridge.daemon.project import privacy
from tests.daemon.discord.using import said, start
from tests.daemon.end_to_end.test_uploads import run_send
from tests.daemon.project.projects import PNG, make_project, uploaded, write
from tests.simulators.cursor_worktrees import add_worktree

pytestmark = pytest.mark.slow


async def chat_in_worktree(rig, answer):
    project = make_project(rig.home, {"report.txt": "Old"})
    files = {"report.txt": "New", ".env": "", "chart.png": PNG}
    worktree = write(add_worktree(project, rig.home, "fix"), files)
    write(project, {"mine.txt": "Not the agent's"})
    await start(rig)
    with rig.cursor.batch():
        chat = rig.cursor.new_chat(str(project), "Fix it")
        chat.root["gitWorktree"] = chat.head["gitWorktree"] = {"worktreePath": str(worktree), "branchName": "fix"}
    chat.turn("Go on", answer)
    thread = await rig.thread("Fix it")
    await rig.post(thread, "finished")
    return chat, thread, worktree


async def test_its_agent_sends_them(rig):
    chat, thread, worktree = await chat_in_worktree(rig, "Done.")
    code, output = await run_send(rig, chat.id, worktree / "report.txt")
    assert code == 0, output
    assert await rig.discord.until(lambda: uploaded(thread)) == [("report.txt", b"New")]
    assert privacy.PRIVATE in (await run_send(rig, chat.id, worktree / ".env"))[1]


async def test_its_pictures_and_file_and_diff_show_them(rig):
    _, thread, _ = await chat_in_worktree(rig, "See ![the chart](chart.png).")
    assert [name for name, _ in await rig.discord.until(lambda: uploaded(thread))] == ["chart.png"]
    assert "New" in await said(rig, thread, "file", path="report.txt")
    uncommitted = await said(rig, thread, "diff", of="git")
    assert "chart.png" in uncommitted and "mine.txt" not in uncommitted
