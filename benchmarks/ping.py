"""From a `stop` hook's start until Discord has the turn's ping. Exits 1 if a limit is missed.

python -m benchmarks.ping

The baseline is the same turn with no hook, which the one-second poll has to find. It needs Linux or macOS.
"""

import asyncio
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.daemon import Sheet
from benchmarks.daemon_stage import POLL_INTERVAL
from bridge.daemon.workers import Timings
from bridge.demo.cursor import Hooks
from bridge.demo.discord import Change
from tests.simulators.rig import Rig, open_rig

TURNS, BASELINE_TURNS = 15, 5
LIMIT = 0.5  # of the poll interval
ANSWER = "The handler now retries the query. All 48 tests pass."
# A Mac runs a program to learn whether its user is there. No ping here may use an earlier reading.
SLOW_PRESENCE = """
import asyncio
from bridge.daemon import app as main
from bridge.daemon.mirror import situations
from bridge.daemon.protocols import Presence
async def ask_the_desktop():
    await asyncio.sleep(0.1)
    return Presence()
main.read_presence = ask_the_desktop
situations.Situations.is_away.__defaults__ = (0,)
"""


async def time_turn(rig: Rig, hooks: Hooks | None, name: str, is_saved: bool) -> float:
    """One turn of a new chat, with a pause that puts its end anywhere between two polls."""
    chat, pinged = rig.cursor.new_chat(name=name), asyncio.Future[float]()
    chat.prompt("Go")
    thread = await rig.thread(name)
    await rig.post(thread, "Working")

    def see(change: Change) -> None:
        if change.kind == "message" and change.channel is thread and change.message and change.message.pinged:
            if ANSWER not in change.message.content:
                raise SystemExit(f"The ping lacks the answer: {change.message.content}")
            pinged.set_result(time.monotonic())

    rig.discord.listen(see)
    await asyncio.sleep(random.Random(name).uniform(0, POLL_INTERVAL))
    if is_saved:
        chat.say(ANSWER)
        chat.finish()
    this = {"conversation_id": chat.id, "loop_count": 0}
    if hooks:
        await hooks.fire("afterAgentResponse", {**this, "text": ANSWER})
    began = time.monotonic()
    if hooks:
        await hooks.fire("stop", {**this, "status": "completed"})
    return await asyncio.wait_for(pinged, 60) - began


async def measure(home: Path, sheet: Sheet) -> None:
    async with open_rig(home, desktop=False) as rig, Hooks(home=home) as hooks:
        rig.env["PATH"] = ""  # so that no real `cursor` gets the extension
        await rig.run("install")
        rig.timings, rig.config["sync"]["poll_interval"] = Timings(), POLL_INTERVAL
        rig.config["delivery"]["hook_wait_minutes"] = 0
        await rig.start(prelude=SLOW_PRESENCE)
        plain = [await time_turn(rig, None, f"Plain {number:02}", True) for number in range(BASELINE_TURNS)]
        sheet.row("no hook: median, ms", 1000 * statistics.median(plain))
        for load, is_saved in (("answer saved", True), ("disk behind", False)):
            delays = [await time_turn(rig, hooks, f"{load} {number:02}", is_saved) for number in range(TURNS)]
            median = statistics.median(delays)
            sheet.row(f"{load}: median of {TURNS}, ms", 1000 * median)
            sheet.row(f"{load}: slowest, ms", 1000 * max(delays))
            sheet.row(f"{load}: median, of the baseline's", median / statistics.median(plain))
            sheet.row(f"{load}: median, of the poll interval", median / POLL_INTERVAL, LIMIT)


def main() -> int:
    sheet = Sheet()
    with tempfile.TemporaryDirectory() as home:
        asyncio.run(measure(Path(home), sheet))
    return sheet.has_missed


if __name__ == "__main__":
    sys.exit(main())
