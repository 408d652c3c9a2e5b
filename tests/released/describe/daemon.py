"""What a running bridge offers: slash commands, buttons, and the JSON of `status` and `doctor`."""

import asyncio
from itertools import chain
from pathlib import Path

from bridge.testing.discord import Message
from bridge.testing.rig import open_rig
from tests.released.describe.command_line import run
from tests.released.describe.json_keys import describe_json
from tests.released.surface import facts, path

# A button stays in Discord for good, so what matters is whether its id is still understood. Add each new kind here.
BUTTONS = (
    *(f"{action}:0a" for action in ("stop", "approve", "reject", "open", "new")),
    *(f"{action}:1.0" for action in ("send_now", "send_anyway", "discard", "retry", "skip")),
    "chats:1:",
)
UNKNOWN_BUTTON = "no_such_action:0a"


async def describe():
    surface = dict(describe_json("status --json, not running", await asyncio.to_thread(run, "status", "--json")))
    async with open_rig(Path.home(), desktop=False, rate_limits=False) as rig:
        await rig.start()
        _, thread = await rig.idle_chat()
        await rig.reaction(rig.discord.say(thread, "Fix it"), "⏳")
        for command in ("status", "doctor"):
            printed = await asyncio.to_thread(run, command, "--json", "--config", str(rig.config_path))
            surface.update(describe_json(f"{command} --json", printed))
        for command in await rig.discord.until(lambda: [*chain(*rig.discord.commands.values())]):
            surface.update(describe_slash_command(path("discord", f"/{command['name']}"), command))
        surface.update({path("discord", f"button {each}"): {} for each in await _understood_buttons(rig, thread)})
    return surface


def describe_slash_command(name, definition):
    """Options are given by name, so their order is free."""
    choices = [choice["value"] for choice in definition.get("choices", ())]
    known = facts(
        type=definition["type"],
        required=definition.get("required"),
        choices=choices or None,
        least=definition.get("min_value", definition.get("min_length")),
        most=definition.get("max_value", definition.get("max_length")),
    )
    yield name, known
    for option in definition.get("options", ()):
        yield from describe_slash_command(path(name, option["name"]), option)


async def _understood_buttons(rig, thread):
    """Press each on an old message. It is understood if it is answered, and otherwise than an unknown one."""
    discord = rig.discord
    discord.rules.interaction_deadline = 20  # a busy machine must not pass for a lost button

    async def press(custom_id, wait=True):
        row = {"type": 1, "id": 1, "components": [{"type": 2, "id": 2, "style": 2, "custom_id": custom_id}]}
        message = Message(discord.clock.snowflake(), thread, discord.users[discord.bot_id], "Old", components=[row])
        discord.messages[message.id] = message
        return await discord.press(message, custom_id, wait=wait)

    unknown = await press(UNKNOWN_BUTTON, wait=False)
    presses = dict(zip(BUTTONS, await asyncio.gather(*map(press, BUTTONS)), strict=True))
    return [
        custom_id
        for custom_id, pressed in presses.items()
        if pressed.answered and not (unknown.answered and pressed.text == unknown.text)
    ]
