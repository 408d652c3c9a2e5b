"""The one keeper process that all agents share."""

import asyncio
import os
import subprocess
import time

import psutil
import pytest

from bridge.daemon.agents.acp.process import AgentProcess, Keeper
from bridge.daemon.keeper import end_agent_processes

# It says the process id of its child.
AGENT = ["/bin/sh", "-c", """sleep 600 & echo '{"jsonrpc": "2.0", "id": '$!'}'; exec cat"""]


async def start_agent(home, keeper):
    agent = await AgentProcess.start(AGENT, str(home), os.environ, keeper)
    return agent, psutil.Process((await agent.receive())["id"])


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_keepers():
    children = filter(is_alive, psutil.Process().children())
    return [child for child in children if "bridge.daemon.keeper" in child.cmdline()]


async def test_one_keeper_ends_each_agent_by_itself_and_goes_with_the_last(home):
    keeper = Keeper()
    (first, first_child), (second, second_child) = await asyncio.gather(*(start_agent(home, keeper) for _ in "12"))
    assert len(list_keepers()) == 1
    await first.close()
    assert not is_alive(first_child) and is_alive(second_child)
    await second.close()
    assert not is_alive(second_child) and not list_keepers()


@pytest.mark.slow
async def test_a_keeper_that_is_killed_is_replaced(home):
    agent, child = await start_agent(home, Keeper())
    list_keepers()[0].kill()
    await agent.close()
    assert not is_alive(child) and not list_keepers()


def test_a_shell_that_is_ended_does_not_go_on_to_its_next_command(home, monkeypatch):
    def terminate_slowly(process):  # as on a busy machine
        terminate(process)
        time.sleep(0.01)

    terminate = psutil.Process.terminate
    monkeypatch.setattr(psutil.Process, "terminate", terminate_slowly)
    script = "(sleep 600; echo next command) & " * 10 + "wait; echo last command"
    with subprocess.Popen(["/bin/sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True) as shell:
        while len(psutil.Process(shell.pid).children(recursive=True)) < 20:
            time.sleep(0.01)
        end_agent_processes("no process has this mark", shell.pid)
        assert shell.stdout.read() == b""
