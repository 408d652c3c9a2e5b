"""What a thread says of its chat's context and cost."""

from dataclasses import replace

import pytest

from bridge.base.usage import Usage, read_editor_usage
from tests.daemon.discord.using import checked, start
from tests.daemon.mirror.chats import PlannedThread, agent, chat, user
from tests.simulators.rig import open_rig


def show_turns(thread, *usages, phase="finished"):
    """Show a further turn for each usage, and return the notes that each brought."""
    entries, notes = [], []
    for number, usage in enumerate(usages):
        entries += [user(f"go{number}"), agent(f"done{number}")]
        view, turn = chat(*entries, phase=phase)
        items = [item for _ in range(2) for item in thread.show(replace(view, usage=usage), turn).items]
        notes.append([item.posts[0].text for item in items if item.key.startswith("usage:")])
    return notes


def test_a_nearly_full_context_is_said_once_until_it_has_been_compacted():
    notes = show_turns(PlannedThread(), *map(Usage, (84, 86, 95, None, 80, 90, 20, 88)))
    assert list(map(len, notes)) == [0, 1, 0, 0, 0, 0, 0, 1]
    assert "86% full" in notes[1][0] and "/continue" in notes[1][0]


def test_the_note_does_not_cut_into_a_running_turn():
    assert show_turns(PlannedThread(), Usage(99), phase="running") == [[]]


def test_an_absurd_figure_is_explained_once():
    (note,), later = show_turns(PlannedThread(), read_editor_usage(4100), read_editor_usage("many"))
    assert "cannot be right" in note and not later


@pytest.mark.slow
async def test_an_editor_chat_shows_the_share_that_cursor_stored(home):
    async with open_rig(home, desktop=False) as rig:
        await start(rig)
        editor_chat = rig.cursor.new_chat("/home/dev/shop", "Fix login")
        editor_chat.root["contextUsagePercent"] = 41.2
        editor_chat.turn("Go", "Done")
        thread = await rig.thread("Fix login")
        await rig.discord.until(lambda: any("41% context" in post.text for post in thread.posts))
        stats = checked(await rig.discord.command(thread, "stats"))
        assert "Context: 41% full" in stats and "Cost" not in stats
        assert "Only a headless agent" in checked(await rig.discord.command(thread, "command", name="compact"))
