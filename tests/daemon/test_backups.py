"""The daemon's daily backup."""

import re
from pathlib import Path

import pytest

from bridge import LibraryConfig
from bridge.cursor.locate import locate
from bridge.daemon.backups import BACKUP_SECONDS, RETRY_SECONDS, DailyBackup
from bridge.daemon.discord.history.jobs import HistoryJobs
from bridge.daemon.settings import Settings
from bridge.daemon.status.report import Problems
from bridge.demo.cursor import ScriptedCursor
from bridge.history.backup.api import back_up
from tests.daemon.agents.acp.rigging import ended, linked_thread, open_rig_with_cli
from tests.daemon.discord.using import old_chat, said, start


def make_settings(user_dir, **history):
    discord = {"channel_id": 1, "allowed_user_ids": [2]}
    return Settings(discord=discord, cursor={"data_path": str(user_dir)}, history=history)


async def test_nothing_is_kept_unless_asked(home):
    with ScriptedCursor(home / "User") as cursor:
        cursor.new_chat().turn("why", "because")
        await DailyBackup(make_settings(cursor.user_dir), Problems()).back_up_if_due()
    assert not locate(cursor.user_dir).has_backup()


async def test_failure_is_a_problem_until_a_retry_succeeds_and_the_next_is_a_day_later(home):
    settings, problems, now = make_settings(home / "User", backup=True), Problems(), 0
    daily = DailyBackup(settings, problems, lambda: now)
    await daily.back_up_if_due()
    (problem,) = problems.find_all()
    assert problem.text.startswith("The daily backup of your chats failed. No Cursor data found")
    with ScriptedCursor(home / "User") as cursor:
        chat = cursor.new_chat()
        chat.turn("why", "because")
        now += RETRY_SECONDS
        await daily.back_up_if_due()
        assert problems.find_all() == []
        chat.turn("too", "soon")
        now += BACKUP_SECONDS - 1
        await daily.back_up_if_due()
        chat.delete()
    # With no thread to go on in, Discord continues it from its last turns.
    turns = HistoryJobs(settings.cursor).last_turns(chat.id)
    assert [turn.prompt for turn in turns] == ["why"]


@pytest.mark.slow
async def test_chat_that_only_the_backup_has_is_continued_from_discord(home):
    async with open_rig_with_cli(home) as rig:
        old_chat(rig, "Ancient", str(rig.project), "Make it blue", "It is blue", days=900)
        back_up(LibraryConfig(rig.cursor.user_dir))
        (chat,) = rig.cursor.chats.values()
        chat.delete()
        await start(rig)
        new = linked_thread(rig, await said(rig, rig.discord.channel, "continue", chat="Ancient", prompt="Now red"))
        await rig.post(new, "Carries on from **Ancient**")
        await ended(rig, new)
        (prompt,) = rig.cli.prompts
        assert "> It is blue" in prompt and prompt.endswith("Now red")
        assert "Make it blue" in Path(re.search(r"Read (\S+) if", prompt)[1]).read_text()
