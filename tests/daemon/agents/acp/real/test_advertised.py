"""Each real agent's own commands, options and usage."""

import json

import pytest

from tests.daemon.agents.acp.real.model import INPUT_TOKENS, OUTPUT_TOKENS
from tests.daemon.agents.acp.real.rigging import start_chat, wait_until_prompted
from tests.daemon.agents.acp.real.steps import say
from tests.daemon.agents.acp.real.test_side_by_side import other_model
from tests.daemon.agents.acp.rigging import answer, ended, new_chat, start
from tests.daemon.discord.using import checked

__all__ = ["other_model"]

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("agent_name", ["claude"])]

OWN_COMMAND = {"claude": "security-review", "opencode": "customize-opencode"}
INIT_WRITES = {"claude": "create a CLAUDE.md", "opencode": "AGENTS.md"}
FOOTER = {"claude": "<1% context · $0.0", "opencode": "<1% context"}  # opencode has no price for the scripted model
CONTEXT = {
    "claude": f"{INPUT_TOKENS + OUTPUT_TOKENS:,} of 1,000,000 tokens",
    "opencode": f"{INPUT_TOKENS:,} of 200,000 tokens",
}


async def list_values(rig, thread, *arguments, **options):
    return [choice["value"] for choice in (await rig.discord.autocomplete(thread, *arguments, **options)).choices]


async def read_cost(rig):
    output = (await rig.run("analyze", "--json"))[1]
    return json.loads(output)["contextUsage"]["reported"]["cost"]["USD"]


async def test_two_makes_at_once_each_show_their_own_commands_and_usage(rig, model, other_model):
    models = {"claude": model, "opencode": other_model}
    await start(rig)
    threads = {}
    for make, its_model in models.items():
        its_model.script("Add a basket", say("The basket is in."))
        threads[make] = await new_chat(rig, f"Add a basket, {make}", agent=make)
        await wait_until_prompted(rig, its_model, "Add a basket")

    for make, thread in threads.items():
        await ended(rig, thread)
        for owner, name in OWN_COMMAND.items():
            assert (name in await list_values(rig, thread, "command", "name", name)) == (owner == make)
        await answer(rig, thread, FOOTER[make])
        stats = checked(await rig.discord.command(thread, "stats"))
        assert CONTEXT[make] in stats and ("Cost: $" in stats) == (make == "claude")
        checked(await rig.discord.command(thread, "command", name="init", arguments="mind the basket"))

    for make, thread in threads.items():
        await ended(rig, thread, 2)
        # Only a command that the agent has recognised is expanded to its instructions.
        assert INIT_WRITES[make] in models[make].conversation and "mind the basket" in models[make].conversation


async def test_effort_reaches_the_model_and_it_and_the_cost_last_through_a_restart(rig, model):
    thread = await start_chat(rig, model, "Add a basket", say("The basket is in."))
    await ended(rig, thread)
    assert "effort" in await list_values(rig, thread, "option", "name")
    assert "low" in await list_values(rig, thread, "option", "value", name="effort")
    assert "Low, Medium" in checked(await rig.discord.command(thread, "option", name="effort", value="huge"))
    assert "Effort is now **Low**" in checked(await rig.discord.command(thread, "option", name="effort", value="low"))
    rig.discord.say(thread, "Add a total")
    await ended(rig, thread, 2)
    assert model.requests[-1]["output_config"]["effort"] == "low"
    before = await read_cost(rig)

    await rig.stop()
    await start(rig)
    rig.discord.say(thread, "Add a coupon")
    await wait_until_prompted(rig, model, "Add a coupon")
    await ended(rig, thread, 3)
    assert model.requests[-1]["output_config"]["effort"] == "low"
    assert "Effort is **Low**" in checked(await rig.discord.command(thread, "option"))
    assert await read_cost(rig) > before
