"""Two real agents of different makes under one daemon."""

import json

import pytest

from tests.daemon.agents.acp.real.agents import make_command
from tests.daemon.agents.acp.real.model import ScriptedModel
from tests.daemon.agents.acp.real.rigging import START_TIMEOUT, wait_until_prompted
from tests.daemon.agents.acp.real.steps import fail, run, say
from tests.daemon.agents.acp.rigging import answer, ended, linked_thread, new_chat, start
from tests.daemon.discord.using import checked, with_button

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("agent_name", ["claude"])]


@pytest.fixture
async def other_model(home, rig, model):
    """opencode's model. The rig's `headless.command` is Claude, and opencode gets a table beside it."""
    async with ScriptedModel("opencode", home / "other.sock").serve() as other:
        rig.config["agents"] = {"opencode": {"command": make_command("opencode", home, other.socket_path)}}
        yield other


async def list_models(rig, thread):
    return " ".join(choice["name"] for choice in (await rig.discord.autocomplete(thread, "model", "name")).choices)


async def test_two_makes_work_at_once_with_their_own_models_and_one_takes_over_from_the_other(rig, model, other_model):
    model.script("Add a basket", run("touch basket.py"), fail("Your credit balance is too low"))
    other_model.script("Add a wish list", run("touch wishes.py"), say("The wish list is in."))
    other_model.script("The user now says", say("I have taken over the basket."))
    await start(rig)
    first = await new_chat(rig, "Add a basket")
    second = await new_chat(rig, "Add a wish list", agent="opencode")
    await wait_until_prompted(rig, other_model, "Add a wish list")
    requests = [await with_button(rig, thread, "Approve") for thread in (first, second)]  # both are in mid-turn
    claudes, opencodes = await list_models(rig, first), await list_models(rig, second)
    assert "Sonnet" in claudes and "Model One" not in claudes
    assert "Model One" in opencodes and "Sonnet" not in opencodes

    for request in requests:
        await rig.discord.press(request, "Approve")
    assert "shop · opencode" in (await ended(rig, second)).text
    notice = await ended(rig, first, ending="failed")
    assert "shop · claude" in notice.text and list(notice.buttons) == ["Continue with opencode"]
    assert (rig.project / "basket.py").exists() and (rig.project / "wishes.py").exists()

    press = await rig.discord.press(notice, "Continue with opencode", wait=False)
    await rig.discord.until(lambda: any("<#" in each.text for each in press.answers), START_TIMEOUT)
    await answer(rig, linked_thread(rig, checked(press)), "I have taken over the basket.")
    assert "> Add a basket" in other_model.conversation


async def test_doctor_shakes_hands_with_each(rig, model, other_model):
    output = (await rig.run("doctor", "--json", "--config", str(rig.write_config())))[1]
    checks = {check["name"]: check for check in json.loads(output)["checks"]}
    assert checks["headless"]["detail"].startswith("`claude` began a session")
    assert "opencode auth login" in checks["agent opencode"]["items"][0]
    assert not (model.requests or other_model.requests)
