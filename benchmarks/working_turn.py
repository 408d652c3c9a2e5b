"""The daemon's CPU time and latency in working turns, as ratios to an earlier commit's. Exits 1 if a limit is missed.

python -m benchmarks.working_turn [--against ca10dad] [--rounds 3] [--scale 1]

The two daemons take turns on one profile, and get the same seeded turns. Each is started by its own command line, and
watched only from outside. It needs a quiet machine, and Linux or macOS. docs/performance.md has the method.
"""

import argparse
import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.daemon import Delays, Sheet
from benchmarks.daemon_stage import OUTPUT, POLL_INTERVAL, Stage, open_stage
from benchmarks.profile import generate
from bridge.demo.cursor import ScriptedChat
from tests.simulators.rig import Rig

THIS_TREE = Path(__file__).parent.parent
LOADS = {"1 agent": 1, "10 agents": 10}
STEPS = 40  # of each turn
STEP_SECONDS = 0.5  # on average
QUIET_SECONDS = 45  # until the sweep that follows the last write is over
IDLE_SECONDS = 60
CPU_LIMIT = 0.6
NO_WORSE = 1.1  # allows for the noise between two runs of one daemon


class TreeRig(Rig):
    """Starts the daemon of any source tree, as its user would."""

    tree = THIS_TREE

    async def _spawn(self, code: str, arguments: Sequence[str]) -> asyncio.subprocess.Process:
        with self.log_path.open("ab") as log:
            return await asyncio.create_subprocess_exec(
                *(sys.executable, "-m", "bridge", "run", "--config", self.config_path),
                cwd=self.tree,  # which `-m` puts ahead of the installed package
                env=self.environment(),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )


@dataclass(slots=True)
class Samples:
    """What one daemon's rounds have measured, by load."""

    cpu: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    delays: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))


def read_cpu_seconds(rig: Rig) -> float:
    """The CPU time of the daemon and all its children, running or ended."""
    assert rig.process
    daemon = psutil.Process(rig.process.pid)
    return sum(sum(process.cpu_times()[:4]) for process in [daemon, *daemon.children(recursive=True)])


def export_commit(commit: str, folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", commit, "bridge"], cwd=THIS_TREE)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    return folder


def make_project(folder: Path) -> Path:
    """A real repository, since the daemon asks git about the files that an agent touches."""
    (folder / "src").mkdir(parents=True)
    for number in range(STEPS):
        (folder / "src" / f"module_{number}.py").write_text(OUTPUT)
    git = ["git", "-c", "user.name=Dev", "-c", "user.email=dev@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "Begin"]):
        subprocess.run([*git, *command], cwd=folder, check=True, capture_output=True)
    return folder


async def work(stage: Stage, chat: ScriptedChat, seed: int) -> None:
    """One turn: a third of its steps are prose, and the others tool calls of 10 KB."""
    dice = random.Random(seed)
    chat.prompt("Carry on")
    await asyncio.sleep(POLL_INTERVAL)  # with no hook or file event, a turn's start is noticed only by the poll
    for _ in range(STEPS):
        await asyncio.sleep(dice.uniform(0, 2 * STEP_SECONDS))
        path = f"src/module_{dice.randrange(STEPS)}.py"
        match dice.choice(("say", "say", "read", "read", "run", "edit")):
            case "say":
                stage.say(chat)
            case "read":
                chat.read_file(path, OUTPUT)
            case "run":
                chat.shell(f"pytest {path}", OUTPUT)
            case "edit":
                chat.edit_file(path, OUTPUT, f"{OUTPUT}    return item\n")
    stage.say(chat)
    chat.finish()


async def measure(tree: Path, user_dir: Path, project: Path, round_number: int, samples: Samples, idles: bool) -> None:
    """Start a new daemon, and add one sample of each load."""
    async with open_stage(user_dir, "F", make_rig=TreeRig) as stage:
        rig = stage.rig
        rig.tree = tree
        await rig.start()
        chats = await stage.open_threads(max(LOADS.values()), str(project))
        for load, agents in LOADS.items():
            before = read_cpu_seconds(rig)
            turns = (work(stage, chat, 100 * round_number + number) for number, chat in enumerate(chats[:agents]))
            await asyncio.gather(*turns)
            samples.delays[load] += await stage.arrivals()
            await stage.all_finished()
            samples.cpu[load].append(read_cpu_seconds(rig) - before)
        if idles:
            await asyncio.sleep(QUIET_SECONDS)
            before, began = read_cpu_seconds(rig), time.monotonic()
            await asyncio.sleep(IDLE_SECONDS)
            samples.cpu["idle"].append((read_cpu_seconds(rig) - before) * 60 / (time.monotonic() - began))


def compare(old: Samples, new: Samples, commit: str, sheet: Sheet) -> None:
    def compare_figure(name: str, before: float, now: float, limit: float) -> None:
        sheet.row(f"{name}: {now:.4g} against {before:.4g} at {commit}", now / before, limit)

    for load in LOADS:
        print(load)
        compare_figure("CPU, s", statistics.mean(old.cpu[load]), statistics.mean(new.cpu[load]), CPU_LIMIT)
        before, now = Delays.of(old.delays[load]), Delays.of(new.delays[load])
        compare_figure("median delay, ms", before.median, now.median, NO_WORSE)
        compare_figure("p95 delay, ms", before.p95, now.p95, NO_WORSE)
    if "idle" in old.cpu:
        print("Idle")
        compare_figure("CPU, s a minute", statistics.mean(old.cpu["idle"]), statistics.mean(new.cpu["idle"]), NO_WORSE)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", default="ca10dad", metavar="COMMIT")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1.0, help="of the profile's 857 chats")
    parser.add_argument("--no-idle", action="store_true", help="leave out the idle cost, which takes most of the time")
    given, sheet = parser.parse_args(), Sheet()
    with tempfile.TemporaryDirectory() as scratch:
        folder, old, new = Path(scratch), Samples(), Samples()
        daemons = [(export_commit(given.against, folder / "earlier"), old), (THIS_TREE, new)]
        project, user_dir = make_project(folder / "shop"), generate(folder / "Cursor" / "User", given.scale).user_dir
        for round_number in range(given.rounds):
            for tree, samples in daemons:
                asyncio.run(measure(tree, user_dir, project, round_number, samples, not given.no_idle))
            daemons.reverse()  # so that neither is always the first
        compare(old, new, given.against, sheet)
    return sheet.has_missed


if __name__ == "__main__":
    sys.exit(main())
