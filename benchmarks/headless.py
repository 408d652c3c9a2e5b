"""Headless chats: the delay of a first post, and what running and sleeping ones cost. Exits 1 if a limit is missed.

python -m benchmarks.headless. It needs a quiet machine, and Linux or macOS. docs/performance.md has the method.
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.daemon import Sheet
from bridge.daemon.workers import Timings
from bridge.demo.cursor.cli import ScriptedCli
from tests.simulators.rig import open_rig

TURNS, SLEEPING, RUNNING = 15, 20, 20
NO_FILE_EVENTS = """
import asyncio
from bridge.daemon.agents.editor.source import Watcher
Watcher.run = lambda self: asyncio.Event().wait()
"""


async def time_post(rig, thread, text, began):
    """From `began()` to the request that posts the text, or edits it in."""
    post = await rig.post(thread, text)
    shown_at = post.edited_at or post.created_at
    await asyncio.sleep(3)  # for Discord's limits to pass
    return shown_at - began()


async def measure(rig, sheet):
    cli, project = ScriptedCli(rig.home, session_seconds=0), rig.home / "shop"
    cli.install()
    project.mkdir()
    rig.timings, rig.config["sync"], rig.config["headless"] = Timings(), {}, {"idle_minutes": 0.15}
    rig.config["projects"] = [{"path": str(project), "channel_id": rig.discord.channel_id}]
    await rig.start(prelude=NO_FILE_EVENTS)
    await rig.discord.until(lambda: rig.discord.commands)
    daemon = psutil.Process(rig.process.pid)

    async def start_chat(name):
        await rig.discord.command(
            rig.discord.channel, "new", project=str(project), prompt=f"{name}\n!say {'word ' * 1000}"
        )
        thread = await rig.discord.until(
            lambda: next((t for t in rig.discord.threads.values() if t.name.startswith(f"{name} ")), None)
        )
        await rig.post(thread, "finished")
        return thread

    async def weigh():
        await rig.discord.until(lambda: not cli.list_alive(), 60)
        await asyncio.sleep(3)
        agents = [child for child in daemon.children(recursive=True) if "python" in child.name()]
        return daemon.memory_info().rss / 1e6, len(agents)

    chat, thread = await rig.idle_chat()
    chat.prompt("Go")
    polled = []
    for number in range(TURNS):
        await asyncio.sleep(random.random())
        written_at = time.time()
        chat.say(f"Line {number}.")
        polled.append(await time_post(rig, thread, f"Line {number}.", lambda at=written_at: at))
    chat.finish()
    without, _ = await weigh()

    thread, streamed = await start_chat("Timed"), []
    for number in range(TURNS):
        rig.discord.say(thread, f"!wait {number}\n!say Line{number}.")
        await rig.discord.until(lambda turn=number: len(cli.prompts) == turn + 2)
        await asyncio.sleep(3)
        cli.release(str(number))
        streamed.append(await time_post(rig, thread, f"Line{number}.", lambda: cli.list_events("saying")[-1]["at"]))
    sheet.row("a one-second poll: mean wait, ms", 1000 * statistics.mean(polled))
    sheet.row("chunk to request: mean, ms", 1000 * statistics.mean(streamed))
    sheet.row("chunk to request, of the poll's", statistics.mean(streamed) / statistics.mean(polled), 0.1)

    before, processes_before = await weigh()
    for number in range(SLEEPING):
        await start_chat(f"Chat {number}")
    after, processes = await weigh()
    sheet.row("the first chat: MB", before - without)
    sheet.row(f"{SLEEPING} more sleeping chats: MB", after - before, 10)
    sheet.row(f"{SLEEPING} more sleeping chats: processes", processes - processes_before, 0)


async def measure_running(rig, sheet):
    """Weigh the daemon and its helper processes with many agents in mid-turn, then kill it and count what is left."""
    cli, project = ScriptedCli(rig.home, session_seconds=0), rig.home / "shop"
    cli.install()
    project.mkdir()
    rig.config["headless"] = {"most_running": RUNNING}
    rig.config["projects"] = [{"path": str(project), "channel_id": rig.discord.channel_id}]
    await rig.start()
    await rig.discord.until(lambda: rig.discord.commands)
    daemon = psutil.Process(rig.process.pid)

    def list_ours():
        agents = set(cli.list_alive())
        return [daemon, *(child for child in daemon.children() if child.pid not in agents)]

    async def weigh():
        await asyncio.sleep(3)
        return sum(process.memory_info().rss for process in list_ours()) / 1e6

    idle = await weigh()
    for number in range(RUNNING):
        prompt = f"Chat {number}\n!spawn\n!say {'word ' * 300}\n!say Busy.\n!wait never"
        await rig.discord.command(rig.discord.channel, "new", project=str(project), prompt=prompt)
        await rig.discord.until(lambda count=number + 1: len(cli.list_events("saying")) == 2 * count, 60)
    busy, ours = await weigh(), list_ours()
    sheet.row("no agent: MB", idle)
    sheet.row(f"{RUNNING} running agents: our own MB more", busy - idle, 40)
    sheet.row(f"{RUNNING} running agents: our memory, of that with none", busy / idle)
    sheet.row(
        f"{RUNNING} running agents: our own processes more", len(ours) - 1, 2
    )  # the keeper, and one for checkpoints

    killed_at = time.monotonic()
    await rig.stop(kill=True)
    while cli.list_alive() and time.monotonic() - killed_at < 10:
        await asyncio.sleep(0.05)
    sheet.row("kill -9: until the agents and their shells end, s", time.monotonic() - killed_at)
    sheet.row("kill -9: those that are left", len(cli.list_alive()), 0)


async def main():
    sheet = Sheet()
    for scene in (measure, measure_running):
        with tempfile.TemporaryDirectory() as home:
            async with open_rig(Path(home), desktop=False) as rig:
                await scene(rig, sheet)
    return sheet.has_missed


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
