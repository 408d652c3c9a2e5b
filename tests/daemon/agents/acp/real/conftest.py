import os
import re

import pytest

from tests.daemon.agents.acp.real.agents import AGENTS, make_command
from tests.daemon.agents.acp.real.model import ScriptedModel
from tests.daemon.agents.acp.rigging import make_repository
from tests.simulators.rig import open_rig

# The developer's own keys, config folders and proxy, none of which may reach an agent.
# With IS_SANDBOX, Claude's adapter asks for the mode that skips permissions even as root, and then cannot start.
OWN_VARIABLES = re.compile(r"(ANTHROPIC|CLAUDE|OPENAI|OPENCODE|QWEN).*|.*_PROXY|IS_SANDBOX", re.IGNORECASE)


@pytest.fixture(params=list(AGENTS))
def agent_name(request):
    """Run a test with each agent. Parametrize it on `agent_name` to choose among them."""
    return request.param


@pytest.fixture
async def model(home, agent_name):
    async with ScriptedModel(agent_name, home / "model.sock").serve() as model:
        yield model


@pytest.fixture
async def rig(home, model, monkeypatch):
    """A daemon yet to be started, whose `/new` runs the real agent in the git repository `rig.project`."""
    for name in list(filter(OWN_VARIABLES.fullmatch, os.environ)):
        monkeypatch.delenv(name)
    command = make_command(model.agent_name, home, model.socket_path)
    async with open_rig(home, desktop=False) as rig:
        rig.project = home / "shop"
        rig.project.mkdir()
        make_repository(rig.project)
        rig.config["projects"] = [{"path": str(rig.project), "channel_id": rig.discord.channel_id}]
        rig.config["headless"] = {"command": command}
        yield rig
        await rig.stop()
        print(rig.log)
