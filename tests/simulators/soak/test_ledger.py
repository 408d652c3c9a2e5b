"""The soak's checks, shown each fault that they are there to find."""

import pytest

from bridge.demo.cursor import ScriptedCursor
from bridge.demo.discord import LoopbackDiscord, sending
from bridge.demo.discord.messages import Draft, Reference
from tests.simulators.soak.ledger import Ledger

PROMPT, LINE, REPLY = "Prompt 0 of Chat 00", "Line 1 of Chat 00", "Reply 0 to Chat 00"


@pytest.fixture
def ledger(tmp_path):
    discord = LoopbackDiscord()
    with ScriptedCursor(tmp_path) as cursor:
        ledger = Ledger(discord, cursor.new_chat(name="Chat 00"))
        discord.start_thread("Chat 00", ledger.chat.id, by=discord.bot)
        ledger.chat.turn(ledger.add_line("Prompt"), ledger.add_line("Line"))
        ledger.add_reply()
        yield ledger


@pytest.mark.parametrize(
    ("posts", "steps", "fault"),
    [
        ([f"> {PROMPT}\n\n{LINE}", f"-# Asked: {PROMPT}"], ["receive", "tick"], None),
        ([PROMPT], [], f"lacks ['{LINE}']"),
        ([f"{PROMPT}\n\n{LINE}", LINE], [], f"doubles ['{LINE}']"),
        ([LINE, PROMPT], [], "out of order"),
        ([PROMPT, LINE, "Line 1 of Chat 01"], [], "should not have ['Line 1 of Chat 01']"),
        ([PROMPT, LINE, f"> {REPLY}"], [], "echoes"),
        ([PROMPT, LINE], ["tick"], f"lacks ['{REPLY}']"),
        ([PROMPT, LINE], ["receive"], f"should not have ['{REPLY}']"),
        ([PROMPT, LINE], ["receive", "tick", "receive"], f"doubles ['{REPLY}']"),
        ([PROMPT, LINE], ["tick", "receive"], "✅ before its chat had it"),
        ([PROMPT, LINE], ["hold"], f"{REPLY} is held for Send anyway"),
    ],
)
def test_each_broken_promise_is_named(ledger, posts, steps, fault):
    discord, reply = ledger.discord, ledger.replies[0]
    row = {"type": 1, "components": [{"type": 2, "style": 1, "label": "Send anyway", "custom_id": "x"}]}
    note = Draft("Not sent", components=[row], message_reference=Reference(reply.id))
    actions = {
        "receive": lambda: ledger.chat.prompt(REPLY),
        "tick": lambda: discord.react(reply, "✅", by=discord.bot),
        "hold": lambda: sending.send(discord, discord.bot, ledger.thread, note),
    }
    for text in posts:
        discord.say(ledger.thread, text, by=discord.bot)
    for step in steps:
        actions[step]()
    faults = "\n".join(ledger.find_faults())
    assert fault in faults if fault else not faults
