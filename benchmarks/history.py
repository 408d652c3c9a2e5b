"""Times `list`, `find` and `search` as whole processes, and measures memory, on a heavy user's profile.

python -m benchmarks.history [--scale 1] [--layout F] [--no-huge] [--tenfold]

The baseline reads every bubble with sqlite3 and json.loads. Exits 1 if a limit is passed.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.profile import COMMON_WORD, RARE_WORD, Profile, generate
from bridge.demo.cursor import ScriptedCursor

BASELINE = """
import json, sqlite3, sys
rows = sqlite3.connect(f"file:{sys.argv[1]}?mode=ro", uri=True).execute(
    "SELECT value FROM cursorDiskKV WHERE key >= 'bubbleId:' AND key < 'bubbleId;'")
for (value,) in rows:
    json.loads(value)
"""
LOAD = """
import sys, bridge
assert len(bridge.get_session(sys.argv[2], bridge.LibraryConfig(sys.argv[1])).messages) >= 1000
"""
# A child's peak memory starts from its parent's, so a small process does the starting.
MEASURE = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, megabytes)
sys.exit(os.waitstatus_to_exitcode(status))
"""
THOUSAND_MESSAGES = 3_150  # bubbles
HUGE = 77_000
RUNS = 15  # of a short command, since other load comes in bursts of some seconds
LATER_FINDS = {
    "later find": ("find", RARE_WORD),
    "later find, common word": ("find", COMMON_WORD),
    "later find, three common words": ("find", "retry", "cache", "handler"),
}


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def best_of(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(min, zip(*costs, strict=True)))


class Bench:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.has_failed = False
        self._environment = {**os.environ, "HOME": str(folder), "XDG_CACHE_HOME": str(folder / "cache")}
        # Compiled modules are kept, as they are after any install.
        self._environment["PYTHONPYCACHEPREFIX"] = str(folder / "compiled")
        for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
            self._environment.pop(name, None)

    def python(self, *arguments: object, runs: int = 5, before: Callable[[], object] = lambda: None) -> Cost:
        """The best of `runs`."""
        costs = []
        for _ in range(runs):
            before()
            command = [sys.executable, "-c", MEASURE, sys.executable, *map(str, arguments)]
            measured = subprocess.run(command, env=self._environment, stdout=subprocess.PIPE, check=True)
            costs.append(Cost(*map(float, measured.stdout.split())))
        return best_of(costs)

    def command(
        self, profile: Profile, *words: str, runs: int = 5, before: Callable[[], object] = lambda: None
    ) -> Cost:
        return self.python("-m", "bridge", *words, "--data-path", profile.user_dir, runs=runs, before=before)

    def report_growth(
        self, work: str, words: Sequence[str], profiles: Sequence[Profile], before: Callable[[], object] = lambda: None
    ) -> None:
        """Report a lookup on the second profile against the first. They take turns, so other load slows both alike."""
        rounds = []
        for _ in range(1 + RUNS):  # the first builds the index
            before()
            rounds.append([self.command(profile, *words, runs=1) for profile in profiles])
        usual, tenfold = (best_of(costs) for costs in zip(*rounds[1:], strict=True))
        self.report(work, tenfold, usual, 2, 100)

    def _cached(self, pattern: str) -> list[Path]:
        return list(self.folder.rglob(f"cursor-bridge/{pattern}"))

    def drop_cache(self, pattern: str = "*") -> None:
        for file in self._cached(pattern):
            file.unlink()

    def report_index(self, profile: Profile) -> None:
        size = sum(file.stat().st_size for file in self._cached("*"))
        share = size / profile.database.stat().st_size
        self.has_failed |= share > 0.1
        print(f"{'its index, of the profile':<68}{share:>8.3f}{size / 1e6:>7.0f}  0.1{'  OVER' * (share > 0.1)}")

    def report(self, work: str, cost: Cost, baseline: Cost, ratio: float = 0, megabytes: int = 0) -> None:
        """Ratios are judged by CPU time, which other work on the machine disturbs least."""
        is_over = bool(ratio and cost.cpu > ratio * baseline.cpu) or bool(megabytes and cost.megabytes > megabytes)
        self.has_failed |= is_over
        limit = ", ".join(filter(None, [ratio and f"{ratio}", megabytes and f"{megabytes} MB"]))
        print(
            f"{work:<44}{cost.wall:>8.2f}{cost.cpu:>8.2f}{cost.wall / baseline.wall:>8.3f}"
            f"{cost.cpu / baseline.cpu:>8.3f}{cost.megabytes:>7.0f}  {limit}{'  OVER' if is_over else ''}",
            flush=True,
        )


def measure_speed(bench: Bench, profile: Profile, layout: str, is_full_size: bool) -> Cost:
    """Below full size, start-up outweighs the baseline, so the ratios are not held to their limits."""
    baseline = bench.python("-c", BASELINE, profile.database)

    def measure(work: str, words: Sequence[str], ratio: float = 0, megabytes: int = 0, **options: Any) -> None:
        cost = bench.command(profile, *words, **{"runs": RUNS, **options})
        bench.report(work, cost, baseline, ratio if is_full_size else 0, megabytes)

    find, search = ("find", RARE_WORD), ("search", RARE_WORD)
    bench.report("baseline", baseline, baseline)
    measure("first list", ["list"], before=bench.drop_cache)
    measure("later list", ["list"], 0.04)
    measure("first find", find, 1.2, 100, runs=5, before=bench.drop_cache)
    bench.report_index(profile)
    for work, words in LATER_FINDS.items():
        measure(work, words, 0.04)
    measure("first search", search, 1.5, runs=2, before=partial(bench.drop_cache, "search-*"))
    measure("later search", search, 0.06)
    measure("later search, most lines matching", ["search", COMMON_WORD], runs=2)
    measure("deep search", [*search, "--deep"], megabytes=100, runs=1)
    with ScriptedCursor(profile.user_dir, layout) as cursor:
        turn = partial(cursor.new_chat(profile.workspaces[0], "At work").turn, "Go on", "Done")
        measure("later list, after a new turn", ["list"], before=turn)
        measure("later find, after a new turn", find, 0.08, before=turn)
        measure("later find, common word, after a new turn", ["find", COMMON_WORD], 0.08, before=turn)
        measure("later search, after a new turn", search, 0.12, before=turn)
        with cursor.back_at(1e9):
            old_chat = cursor.new_chat(profile.workspaces[0], "Long over")
            bubble_id, texts = old_chat.prompt("a"), map(str, itertools.count())
        bench.command(profile, *search, runs=1)
        work = "later search, after an unannounced rewrite"
        measure(work, search, 0.12, before=lambda: old_chat.rewrite(bubble_id, next(texts)))
        measure("later search, most matching, after a turn", ["search", COMMON_WORD], runs=2, before=turn)
    return baseline


def measure_growth(bench: Bench, layout: str, scale: float) -> None:
    """Time later lookups on ten times the chats. The baseline of each is itself on the usual number."""
    profiles = [generate(bench.folder / str(times), scale * times, layout=layout, edits=True) for times in (1, 10)]
    lookups = {"later list": ("list",), **LATER_FINDS, "later search": ("search", RARE_WORD)}
    for work, words in lookups.items():
        bench.report_growth(work, words, profiles)
    with ExitStack() as stack:
        cursors = [stack.enter_context(ScriptedCursor(profile.user_dir, layout)) for profile in profiles]
        chats = [cursor.new_chat(profiles[0].workspaces[0], "At work") for cursor in cursors]

        def add_turns() -> None:
            for chat, profile in zip(chats, profiles, strict=True):
                chat.turn("Go on", "Done")
                fill_page_cache(profile.database)

        for work in ("later list", "later find", "later search"):
            bench.report_growth(f"{work}, after a new turn", lookups[work], profiles, add_turns)


def fill_page_cache(file: Path) -> None:
    """Have a file read through, by another process since closing it here would drop SQLite's locks."""
    subprocess.run(["cat", file], stdout=subprocess.DEVNULL, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the history commands.")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--layout", choices="CDEF", default="F")
    parser.add_argument("--no-huge", action="store_true", help="leave out the 77,000-bubble chat")
    parser.add_argument(
        "--tenfold", action="store_true", help="only compare later lookups at ten times the size (13 GB)"
    )
    given = parser.parse_args()
    print(f"{'':<44}{'wall s':>8}{'CPU s':>8}{'wall ×':>8}{'CPU ×':>8}{'MB':>7}  limit")
    with tempfile.TemporaryDirectory(prefix="history-benchmark-") as folder:
        bench = Bench(Path(folder))
        if given.tenfold:
            measure_growth(bench, given.layout, given.scale)
            sys.exit(bench.has_failed)
        with tempfile.TemporaryDirectory(dir=folder) as user_dir:
            profile = generate(Path(user_dir), given.scale, layout=given.layout)
            baseline = measure_speed(bench, profile, given.layout, given.scale >= 1)
        extra = [THOUSAND_MESSAGES] if given.no_huge else [THOUSAND_MESSAGES, HUGE]
        profile = generate(Path(folder, "User"), min(given.scale, 1), layout=given.layout, extra=extra)
        loaded = bench.python("-c", LOAD, profile.user_dir, profile.extra_ids[0], runs=2)
        bench.report("a 1,000-message chat, loaded", loaded, baseline, megabytes=100)
        for huge_id in profile.extra_ids[1:]:
            for words in (
                ("find", COMMON_WORD),
                ("search", COMMON_WORD),
                ("show", huge_id),
                ("show", huge_id, "--json"),
            ):
                work = " ".join(words[::2]) + ", with a 77,000-bubble chat"
                bench.report(work, bench.command(profile, *words, runs=1), baseline, megabytes=300)
    sys.exit(bench.has_failed)


if __name__ == "__main__":
    main()
