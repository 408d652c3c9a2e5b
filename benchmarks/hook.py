"""What an observing hook and the steering hook cost, as ratios to a bare `python -c pass`. Exits 1 above 2.

Run: python benchmarks/hook.py
"""

import asyncio
import json
import os
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time

from bridge.daemon.agents.editor.hooks.config_file import hook_command
from bridge.daemon.control import ControlServer

LIMIT = 2.0
ROUNDS = 100
EVENT = json.dumps({"hook_event_name": "afterAgentResponse", "conversation_id": "c1", "text": "word " * 1000}).encode()


def cost(command: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run(command, input=EVENT, capture_output=True)
    if done.returncode not in (0, 1) or b"Traceback" in done.stderr or b"No module" in done.stderr:
        sys.exit(f"{command} failed: {done.stderr.decode()}")
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def compare(situation: str) -> float:
    commands = ([sys.executable, "-c", "pass"], shlex.split(hook_command()), shlex.split(hook_command("steer")))
    rounds = [[cost(command) for command in commands] for _ in range(ROUNDS)]  # interleaved, so load hits both alike
    ratios = []
    for index, kind in enumerate(("wall", "CPU")):
        bare, hook, steer = (statistics.median(each[side][index] for each in rounds) for side in (0, 1, 2))
        ratios += [hook / bare, steer / bare]
        print(
            f"{situation:12} {kind:4}  python {bare * 1000:5.1f} ms  hook {hook / bare:.2f}x  steer {steer / bare:.2f}x"
        )
    return max(ratios)


async def main() -> int:
    heard = []

    async def hear(payload: dict) -> dict:
        heard.append(payload)
        return {}

    worst = compare("daemon down")
    async with ControlServer({"hook": hear}):
        worst = max(worst, await asyncio.to_thread(compare, "daemon up"))
        if len(heard) < ROUNDS - 1:  # the last may still be on its way
            sys.exit(f"only {len(heard)} of {ROUNDS} events arrived")
        worst = max(worst, compare("daemon hung"))  # this blocks the server's loop
    return int(worst > LIMIT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, XDG_STATE_HOME=home)
        sys.exit(asyncio.run(main()))
