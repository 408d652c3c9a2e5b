"""Words that began a headless chat leave its thread when they are taken back."""

import pytest

from bridge.daemon.replies.notes import HIDDEN_PROMPT
from tests.daemon.agents.acp.rigging import deliver, ended, linked_thread, open_rig_with_cli
from tests.daemon.discord.using import checked, start, with_button

pytestmark = pytest.mark.slow

SECRET = "horse9"


@pytest.fixture
async def rig(home):
    async with open_rig_with_cli(home) as rig:
        await start(rig)
        yield rig


def shown(rig):
    """All that the bot has on show, but for the scripted agent's own retelling of its prompt."""
    ours = [message for message in rig.discord.messages.values() if message.author.ours]
    files = [file.data for message in ours for file in message.attachments]
    return str(
        [
            [message.text.replace(f"Heard: Log in with {SECRET}", "") for message in ours],
            files,
            [each.name for each in rig.discord.threads.values()],
        ]
    )


@pytest.mark.parametrize("way", ["Continue", "Start an agent"])
async def test_they_are_gone_for_good(rig, way):
    _, old = await rig.idle_chat(workspace=str(rig.project))
    place = old if way == "Continue" else rig.discord.channel
    message = rig.discord.say(place, f"Log in with {SECRET}")
    new = linked_thread(rig, checked(await rig.discord.press(await with_button(rig, place, way), way)))
    await ended(rig, new)
    assert SECRET in shown(rig)
    rig.discord.delete(message)
    await rig.discord.until(lambda: SECRET not in shown(rig))
    await deliver(rig, new, "Go on")
    await ended(rig, new, 2)
    assert SECRET not in shown(rig) and HIDDEN_PROMPT.text in new.texts
    for format in ("markdown", "html", "json"):
        answer = (await rig.discord.command(new, "export", format=format)).answers[-1]
        (file,) = answer.attachments
        assert SECRET not in file.filename + answer.text
        assert all("Heard: " in line for line in file.data.decode().splitlines() if SECRET in line)
