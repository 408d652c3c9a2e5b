"""A chat on a remote host, whose tool hooks log its calls there."""

import pytest

from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.hooks.hook import CallLog
from bridge.daemon.agents.paste import route as paste
from bridge.daemon.agents.paste.desktop.protocol import DesktopError
from tests.daemon.agents.remote.test_relay import bench as bench

pytestmark = pytest.mark.slow


async def test_enter_is_not_pressed_while_the_host_knows_of_a_call_that_the_disk_lacks(bench, chats):
    await bench.connect()
    route = paste.PasteRoute(chats, Companion(), "enter", hosts=bench.hosts)
    chat = chats.add(workspace=bench.far.workspace)
    chats.change(chat, status="running")
    log = CallLog(str(bench.far.state_dir), chat.id)
    log.record_start("g1", "t1", "git push --force")
    with pytest.raises(DesktopError, match=paste.COULD_APPROVE[:20]):
        await route._find_target(chat)
    log.record_end("t1")
    assert await route._find_target(chat)


async def test_a_host_that_is_away_holds_a_paste_back_only_during_a_turn(bench, chats):
    await bench.connect()
    await bench.host.close()
    route = paste.PasteRoute(chats, Companion(), "enter", hosts=bench.hosts)
    chat = chats.add(workspace=bench.far.workspace)
    assert await route._find_target(chat)
    chats.change(chat, status="running")
    with pytest.raises(DesktopError, match="gpu-box"):
        await route._find_target(chat)


async def test_a_host_that_was_never_added_holds_no_paste_back(bench, chats):
    route = paste.PasteRoute(chats, Companion(), "enter", hosts=bench.hosts)
    chat = chats.add(workspace=bench.far.workspace)
    chats.change(chat, status="running")
    assert await route._find_target(chat)
