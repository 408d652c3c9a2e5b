"""The daemon's daily backup."""

from bridge.cursor.locate import locate
from bridge.daemon.backups import BACKUP_SECONDS, RETRY_SECONDS, DailyBackup
from bridge.daemon.discord.history.jobs import HistoryJobs
from bridge.daemon.settings import Settings
from bridge.daemon.status.report import Problems
from bridge.demo.cursor import ScriptedCursor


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
