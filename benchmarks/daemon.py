"""The daemon's latency, idle cost and memory on a 1 GB profile. Exits 1 if a limit is missed.

python -m benchmarks.daemon [--layout F] [--tenfold] [--keep FOLDER]
python -m benchmarks.daemon --memory

It needs a quiet machine, and Linux or macOS. docs/performance.md has the method.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from benchmarks.daemon_stage import POLL_INTERVAL, Stage, Usage, Watching, open_stage
from benchmarks.profile import generate
from bridge.demo.cursor.rows import Layout

THREADS = 50
TERMINAL_THREADS = 5
LINE_LIMIT = 0.08  # for one agent's median, of the baseline's
SETTLE_SECONDS = 30  # until the first check of the threads after a start is over
IDLE_SECONDS = 60
REPLIES = 150  # so that the p95 rests on more than one or two
POSTS = 50_000


@dataclass(frozen=True, slots=True)
class Delays:
    """In milliseconds."""

    count: int
    median: float
    p95: float

    @classmethod
    def of(cls, seconds: list[float]) -> "Delays":
        p95 = statistics.quantiles(seconds, n=20, method="inclusive")[-1]
        return cls(len(seconds), 1000 * statistics.median(seconds), 1000 * p95)


@dataclass(frozen=True, slots=True)
class Figures:
    delays: dict[str, Delays]  # by load
    idle: Usage
    idle_megabytes: float


class Sheet:
    has_missed = False

    def row(self, name: str, value: float, limit: float | None = None) -> None:
        is_missed = limit is not None and value > limit
        self.has_missed |= is_missed
        verdict = "" if limit is None else f"limit {limit:g}" + "  MISSED" * is_missed
        print(f"  {name:52} {value:8.{0 if value >= 20 or value == int(value) else 3}f}  {verdict}", flush=True)

    def delays(self, load: str, delays: Delays) -> Delays:
        self.row(f"{load}: median of {delays.count}, ms", delays.median)
        self.row(f"{load}: p95, ms", delays.p95)
        return delays


def profile(folder: Path, layout: Layout, scale: int) -> Path:
    user_dir = folder / f"{layout}{scale}" / "Cursor" / "User"
    if not user_dir.exists():
        generate(user_dir, scale, 40 if scale == 1 else 500, layout)
    return user_dir


async def post_delays(stage: Stage, sheet: Sheet) -> dict[str, Delays]:
    async with stage.metered() as usage:
        one = sheet.delays("1 agent", Delays.of(await stage.write(1, seconds=30, gap=0.3, tool_share=0)))
    sheet.row("1 agent: % of a core", 100 * usage().core)
    async with stage.metered() as usage, stage.timing_the_loop():
        twenty = sheet.delays("20 agents", Delays.of(await stage.write(20, seconds=15, gap=0.5, tool_share=2 / 3)))
    sheet.row("20 agents: % of a core", 100 * usage().core)
    return {"1 agent": one, "20 agents": twenty}


async def measure_posts(user_dir: Path, layout: Layout, watching: Watching, sheet: Sheet) -> dict[str, Delays]:
    async with open_stage(user_dir, layout, watching) as stage:
        await stage.start()
        await stage.open_threads(THREADS)
        return await post_delays(stage, sheet)


def compare(delays: dict[str, Delays], baseline: dict[str, Delays], sheet: Sheet) -> None:
    for load, plain in baseline.items():
        limit = 0.2 if load == "20 agents" else LINE_LIMIT
        sheet.row(f"{load}: median, of the baseline's", delays[load].median / plain.median, limit)
        sheet.row(f"{load}: p95, of the baseline's", delays[load].p95 / plain.p95, 0.3)


async def measure(user_dir: Path, layout: Layout, scale: int, sheet: Sheet) -> Figures:
    async with open_stage(user_dir, layout) as stage:
        await stage.start()
        await stage.open_threads(THREADS * scale)
        in_terminal = sheet.delays("terminal", Delays.of(await stage.write_in_terminals(TERMINAL_THREADS, 15, 0.3)))
        sheet.row("start, s", await stage.start())
        await stage.wind_down()
        await stage.rest(SETTLE_SECONDS)
        idle, megabytes = await stage.rest(IDLE_SECONDS), stage.megabytes
        sheet.row("idle: rows read", idle.rows, 0)
        sheet.row("idle: % of a core", 100 * idle.core, 0.25 if scale == 1 else None)
        sheet.row("idle: MB", megabytes, 100 if scale == 1 else None)
        delays = await post_delays(stage, sheet) | {"terminal": in_terminal}
        sheet.row("20 agents: longest stall of the event loop, ms", 1000 * (await stage.counters())["stall"], 100)
        delays["reply"] = sheet.delays("reply", Delays.of(await stage.reply(REPLIES)))
        sheet.row("reply: median, of the poll interval", delays["reply"].median / 1000 / POLL_INTERVAL, 0.1)
        sheet.row("most open files", stage.most_files, 128)
        sweep = await stage.wind_down()
        sheet.row("sweep after the last write: s", sweep.seconds)
        sheet.row("sweep after the last write: % of a core", 100 * sweep.core)
        sheet.row("after it all: MB", stage.megabytes, 100 if scale == 1 else None)
        return Figures(delays, idle, megabytes)


async def speed(folder: Path, layout: Layout, is_tenfold: bool, sheet: Sheet) -> None:
    user_dir, big_dir = profile(folder, layout, 1), profile(folder, layout, 10) if is_tenfold else None
    print("Baseline: the plain poll")
    baseline = await measure_posts(user_dir, layout, "none", sheet)
    print("Without file events")
    compare(await measure_posts(user_dir, layout, "no events", sheet), baseline, sheet)
    print("The daemon")
    usual = await measure(user_dir, layout, 1, sheet)
    compare(usual.delays, baseline | {"terminal": baseline["1 agent"]}, sheet)
    if big_dir:
        print("Ten times the chats and threads, in 500 workspaces")
        big = await measure(big_dir, layout, 10, sheet)
        sheet.row("idle: CPU, times the usual", big.idle.core / usual.idle.core, 1.5)
        sheet.row("idle: memory, times the usual", big.idle_megabytes / usual.idle_megabytes, 1.5)
        for load, delays in big.delays.items():
            sheet.row(f"{load}: median, times the usual", delays.median / usual.delays[load].median, 1.5)
            sheet.row(f"{load}: p95, times the usual", delays.p95 / usual.delays[load].p95, 1.5)


async def memory(folder: Path, layout: Layout, sheet: Sheet) -> None:
    async with open_stage(profile(folder, layout, 1), layout) as stage:
        await stage.start()
        sizes = {}
        for done in range(0, POSTS + 1, 5000):
            await stage.flood(5000 if done else 0)
            sizes[done] = stage.megabytes
            print(f"  {done:6} posts {sizes[done]:6.1f} MB", flush=True)
        sheet.row("growth over the second half, %", 100 * (sizes[POSTS] / sizes[POSTS // 2] - 1), 3)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layout", choices="CDEF", default="F")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the profiles here, and use them again")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--tenfold", action="store_true", help="also measure on a profile of 11 GB")
    which.add_argument("--memory", action="store_true", help=f"measure only memory, over {POSTS:,} posts")
    given, sheet = parser.parse_args(), Sheet()
    with tempfile.TemporaryDirectory() as scratch:
        folder, layout = (given.keep or Path(scratch)).absolute(), given.layout
        asyncio.run(memory(folder, layout, sheet) if given.memory else speed(folder, layout, given.tenfold, sheet))
    return sheet.has_missed


if __name__ == "__main__":
    sys.exit(main())
