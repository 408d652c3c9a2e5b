import asyncio
from types import SimpleNamespace

import pytest

from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.editor.learnt import FollowUps, Observations, ObservedBehaviour
from tests.daemon.agents.paste.desktop.node_window import node_window


def test_each_version_has_its_own_page_which_outlives_a_restart():
    observations = Observations()
    observations.see_version("3.28.7")
    observations.note_hook_wait("3.28.7", 600)
    observations.note_hook_wait("3.28.7", 5)
    observations.see_version("3.29.0")
    again = Observations(observations.dump())
    assert again.current == ObservedBehaviour("3.29.0")
    again.see_version("3.28.7")
    assert again.current.longest_hook_wait == 600


@pytest.mark.parametrize("version", ["2026.01.23-916f423", "my secret plans", None, 3])
def test_only_an_editors_version_names_the_current_page(version):
    observations = Observations("not what was stored")
    observations.see_version(version)
    assert observations.current == ObservedBehaviour()


@pytest.mark.parametrize(
    ("delay", "prompt", "honoured"), [(1, "Go on", 1), (1, None, 1), (1, "Typed at the desk", 0), (300, None, 0)]
)
async def test_a_follow_up_is_honoured_only_if_it_soon_becomes_the_next_prompt(delay, prompt, honoured):
    now = 1000
    hooks = HookServer(lambda: now)
    hooks.keep_waiting(
        55,
        SimpleNamespace(is_unknown=lambda _: False, has_queued_reply=lambda _: False, could_get_reply=lambda _: True),
    )
    event = {"conversation_id": "a", "cursor_version": "3.28.7"}
    waiting = asyncio.create_task(hooks.handle(event | {"hook_event_name": "stop", "status": "completed"}))
    await asyncio.sleep(0)
    now += 1800
    await hooks.waits.send_follow_up("a", "Go on")
    await waiting
    now += delay
    if prompt:
        await hooks.handle(event | {"hook_event_name": "beforeSubmitPrompt", "prompt": prompt})
    hooks.release("a")
    page = hooks.observations.current
    assert (page.longest_hook_wait, page.longest_honoured_wait) == (1800, 1800 * honoured)
    assert page.follow_ups == {"completed": FollowUps(1, honoured, ignored=int(delay > 60))}


async def test_the_commands_that_a_window_has_are_noted():
    observations = Observations()
    async with node_window("/code/shop") as window:
        del window.commands["composer.cancelChat"]
        await Companion(None, observations).windows()
    assert [name for name, is_there in observations.current.commands.items() if not is_there] == ["composer.cancelChat"]
    assert observations.current.commands["composer.createNew"]
