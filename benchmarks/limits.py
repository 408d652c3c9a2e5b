"""The daemon's main job under Discord's rate limits: python -m benchmarks.limits CAPTURED_CHAT.json

Each figure is set against the same run with the limits off, and the exit code is 1 if one is over its bound.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from bridge.daemon.workers import Timings
from tests.simulators.rig import Rig, open_rig

CHATS = 5
LINES = 120
MOST_THREAD_SECONDS = 5
MOST_PING_SECONDS = 10


@asynccontextmanager
async def start_daemon(rate_limits: bool) -> AsyncIterator[Rig]:
    with tempfile.TemporaryDirectory() as home:
        async with open_rig(Path(home), rate_limits=rate_limits) as rig:
            rig.timings, rig.config["sync"]["poll_interval"] = Timings(), 1.0
            await rig.start()
            yield rig


async def time_threads(rate_limits: bool, captured: str) -> float:
    """The longest from a chat's first prompt to its thread, of five replays begun a second apart."""
    root = json.loads(captured)["data"]

    async def replay(rig: Rig, number: int) -> float:
        await asyncio.sleep(number)
        name = f"Copy {number}"
        copy = captured.replace(root["composerId"], f"chat-{number}").replace(root["name"], name)
        began = time.time()
        made = asyncio.ensure_future(rig.discord.until(lambda: rig.discord.thread(name) and time.time(), 400))
        for _ in rig.cursor.replay(json.loads(copy)):
            await asyncio.sleep(0.3)
        seconds = await made - began
        await rig.post(await rig.thread(name), "finished")
        return seconds

    async with start_daemon(rate_limits) as rig:
        return max(await asyncio.gather(*(replay(rig, number) for number in range(CHATS))))


async def time_approval(rate_limits: bool, after_outage: bool) -> float:
    """From an approval behind 120 lines, or from the end of the outage in which they were written, to its ping."""
    async with start_daemon(rate_limits) as rig:
        chat, thread = await rig.idle_chat()
        await rig.discord.outage(after_outage)
        chat.prompt("Go")
        lines = [f"Line {number} tells in a short sentence what the agent is doing now." for number in range(LINES)]
        for line in lines:
            chat.say(line)
            await asyncio.sleep(0.01)
        chat.ask_approval("make deploy")
        await rig.discord.outage(False)
        began = time.time()
        await rig.discord.until(lambda: any("approval" in post.text and post.pinged for post in thread.posts), 400)
        assert [line for text in thread.texts for line in text.splitlines() if line.startswith("Line")] == lines
        return time.time() - began


async def main(captured: str) -> bool:
    measures = {
        "Slowest of five threads": (lambda on: time_threads(on, captured), MOST_THREAD_SECONDS),
        f"Approval behind {LINES} lines": (lambda on: time_approval(on, False), MOST_PING_SECONDS),
        "The same after an outage": (lambda on: time_approval(on, True), MOST_PING_SECONDS),
    }
    holds = True
    for name, (measure, bound) in measures.items():
        limited, baseline = await measure(True), await measure(False)
        against = f"{limited / baseline:.1f} times the {baseline:.2f} s with no limits"
        print(f"{name}: {limited:.2f} s (at most {bound}), {against}")
        holds &= limited <= bound
    return holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("chat", type=Path, help="a captured chat, as ScriptedCursor.load takes it")
    sys.exit(not asyncio.run(main(parser.parse_args().chat.read_text(encoding="utf-8"))))
