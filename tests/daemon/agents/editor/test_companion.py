"""The daemon's side of the companion, against the real extension under node."""

import asyncio
import json
import signal
import stat
import time
from pathlib import Path

import pytest

from bridge.base.head import ChatHead
from bridge.daemon.agents.editor import companion as module
from bridge.daemon.agents.editor.companion import Companion, companion_folder
from bridge.daemon.agents.editor.companion_route import CompanionRoute
from bridge.daemon.protocols import Approve, Outcome, Reject, Start, Stop
from bridge.demo.cursor import ScriptedCursor
from tests.daemon.agents.paste.desktop.node_window import SELECTED, node_window

SHOP, BLOG = "/home/dev/shop", "/home/dev/blog"


def only_note():
    (path,) = companion_folder().glob("*.json")
    return json.loads(path.read_text())


class NoDoubts:
    """Lets every press through. `test_approvals.py` has the real check."""

    async def find_obstacle(self, chat):
        return None

    async def press(self, chat, call_id, act):
        return await act(time.time() + module.REQUEST_TTL_SECONDS)


async def act(companion, action="cancel"):
    command = {"cancel": Stop(), "accept": Approve(), "reject": Reject()}[action]
    return await CompanionRoute(companion, NoDoubts()).run(ChatHead("chat-1", workspace=SHOP), command)


async def create(companion, prompt):
    return await CompanionRoute(companion, NoDoubts()).run(ChatHead("", workspace=SHOP), Start(prompt))


async def obstacle(companion, workspace, kind):
    return (await CompanionRoute(companion, NoDoubts()).reach(ChatHead("chat-1", workspace=workspace), kind)).obstacle


async def say(raw):
    reader, writer = await asyncio.open_unix_connection(only_note()["socket"])
    try:
        writer.write(raw)
        return await reader.readline()
    except ConnectionError:
        return b""
    finally:
        writer.close()


async def test_with_no_window_nothing_is_sent_and_the_fix_is_named():
    companion = Companion()
    assert await companion.windows() == []
    assert await companion.selected_chats() == {}
    assert await obstacle(companion, SHOP, Approve) == module.NO_COMPANION
    assert await create(companion, "hi") == Outcome("unsent", module.NO_COMPANION)


async def test_each_action_reaches_only_the_chats_own_window():
    companion = Companion()
    async with node_window(SHOP) as shop, node_window(BLOG) as blog, node_window() as empty:
        for action in ("cancel", "accept", "reject"):
            assert await act(companion, action) == Outcome("sent")
        assert await companion.window_for(None, "accept") == Outcome("unsent", module.NO_WORKSPACE)
        assert await obstacle(companion, "/elsewhere", Stop) == module.NO_WINDOW.format(name="elsewhere")
        assert shop.calls == [
            ("composer.cancelChat", "chat-1"),
            ("composer.acceptPendingFromNotification", "chat-1"),
            ("composer.rejectPendingFromNotification", "chat-1"),
        ]
        assert blog.calls == empty.calls == []

        shop.selected, blog.selected, empty.selected = ["a", "b"], ["c", 7], ["d"]
        assert await companion.selected_chats() == {"a": SHOP, "b": SHOP, "c": BLOG, "d": None}
    assert list(companion_folder().iterdir()) == []


async def test_a_multi_root_window_can_start_a_chat_in_a_folder_but_does_not_have_that_folders_chats():
    companion = Companion()
    async with node_window(SHOP, BLOG, workspace_file="/home/dev/all.code-workspace"):
        assert [window.folders for window in await companion.windows()] == [(SHOP, BLOG)]
        assert await obstacle(companion, "/home/dev/all.code-workspace", Approve) is None
        assert await obstacle(companion, BLOG, Start) is None
        assert await obstacle(companion, SHOP, Approve) == module.NO_WINDOW.format(name="shop")


async def test_a_remote_workspace_matches_however_it_is_escaped():
    async with node_window("vscode-remote://ssh-remote%2Bbox/srv/app"):
        assert await obstacle(Companion(), "vscode-remote://ssh-remote+box/srv/app/", Stop) is None


async def test_create_submits_the_prompt_and_tells_the_new_chats_id(home):
    companion = Companion()
    with ScriptedCursor(home / "User") as cursor:
        async with node_window(SHOP) as window:
            window.play(cursor)
            window.selected = ["older"]
            outcome = await create(companion, "修正 🚀\n" * 20000)
            assert outcome == Outcome("sent", chat_id=outcome.chat_id)
            assert cursor.chats[outcome.chat_id].prompts == ["修正 🚀\n" * 20000]

            window.commands["composer.createNew"] = lambda options: window.selected.extend(["ours", "the users"])
            assert await create(companion, "hi") == Outcome("sent")
            window.commands["composer.createNew"] = lambda options: {"composerId": "told"}
            assert await create(companion, "hi") == Outcome("sent", chat_id="told")


async def test_a_command_that_cursor_lacks_is_reported_until_it_appears():
    companion = Companion()
    async with node_window(SHOP) as window:
        cancel = window.commands.pop("composer.cancelChat")
        del window.commands[SELECTED]
        assert (await companion.windows())[0].lacks == (SELECTED, "composer.cancelChat")
        assert await act(companion) == Outcome("refused", module.LACKS.format(command="composer.cancelChat"))
        assert await companion.selected_chats() == {}
        window.commands["composer.cancelChat"] = cancel
        assert await act(companion) == Outcome("sent")


async def test_a_command_that_throws_or_dies_may_have_acted():
    async with node_window(SHOP) as window:
        window.commands["composer.cancelChat"] = lambda chat_id: {}["Canceled"]
        assert await act(Companion()) == Outcome("unknown", "Cursor reported an error: 'Canceled'")
        window.commands["composer.cancelChat"] = lambda chat_id: window.process.kill()
        assert await act(Companion()) == Outcome("unknown", module.NO_ANSWER)


@pytest.mark.slow
async def test_a_frozen_window_does_not_act_when_it_thaws_nor_slow_every_poll(monkeypatch):
    companion = Companion()
    async with node_window(SHOP) as window:
        window.selected = ["chat-1"]
        (found,) = await companion.windows()
        monkeypatch.setattr(module, "ACT_TIMEOUT", 0.2)
        window.process.send_signal(signal.SIGSTOP)
        outcome = await companion.act_on(found, "open", "chat-1")
        window.process.send_signal(signal.SIGCONT)
        assert outcome == Outcome("unknown", module.NO_ANSWER)
        assert await Companion().selected_chats() == {"chat-1": SHOP}
        assert await companion.selected_chats() == {}
        assert window.calls == []


async def test_a_request_that_waited_past_its_shelf_life_is_refused_though_we_still_listen(monkeypatch):
    companion = Companion()
    async with node_window(SHOP) as window:
        (found,) = await companion.windows()
        monkeypatch.setattr(module, "REQUEST_TTL_SECONDS", -1)
        outcome = await companion.act_on(found, "accept", "chat-1")
        assert outcome == Outcome("unsent", "Cursor was busy for too long. Try again.")
        assert window.calls == []


async def test_what_a_crashed_window_left_is_swept_away_and_other_files_are_ignored():
    async with node_window(SHOP) as window:
        window.process.kill()
        await window.process.wait()
    strangers = {"half.json": '{"protocol": 1, "pi', "list.json": "[]"}
    for name, text in strangers.items():
        (companion_folder() / name).write_text(text)
    assert await Companion().windows() == []
    assert {path.name for path in companion_folder().iterdir()} == set(strangers)


@pytest.mark.parametrize("depth", [1, 150])
@pytest.mark.first_case_quick
async def test_the_socket_is_owner_only_however_long_the_folders_path(home, depth):
    folder = home / ("d" * depth)
    async with node_window(SHOP, notes=folder):
        assert await act(Companion(folder)) == Outcome("sent")
        (note,) = folder.glob("*.json")
        socket = Path(json.loads(note.read_text())["socket"])
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, socket.parent, note, socket)]
        assert modes == [0o700, 0o700, 0o600, 0o600]
    assert not socket.exists()


async def test_garbage_on_the_socket_runs_nothing_and_harms_nothing():
    async with node_window(SHOP) as window:
        good = {"request": "accept", "id": "chat-1", "token": only_note()["token"], "notAfter": time.time() * 2000}
        changes = [
            {"token": "wrong"},
            {"request": "workbench.action.terminal.new"},
            {"request": "constructor"},
            {"request": ["accept"]},
            {"id": ""},
            {"id": {"composerId": "x"}},
            {"notAfter": None},
        ]
        for raw in [b"\xff\xfe", b"null", b"", *(json.dumps(good | change).encode() for change in changes)]:
            assert "refused" in json.loads(await say(raw + b"\n")), raw
        assert await say(b"x" * 5_000_000) == b""
        assert window.calls == []
        assert json.loads(await say(json.dumps(good).encode() + b"\n")) == {}
        assert window.calls == [("composer.acceptPendingFromNotification", "chat-1")]
