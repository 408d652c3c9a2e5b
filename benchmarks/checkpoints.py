"""What a checkpoint after the first costs in a repository of 50,000 files, as a ratio to `git status`. Exits 1 above 3.

Each follows a turn's worth of edits, and uses the worker process that the first one started. It also reports the
longest that the event loop, which posts to Discord, was kept waiting meanwhile.

Run: python benchmarks/checkpoints.py
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bridge.daemon.project.checkpoint_store import SETTLED_SECONDS
from bridge.daemon.project.checkpoints import CheckpointLimits, Checkpoints

LIMIT = 3.0
FILES, ROUNDS, EDITS = 50_000, 15, 5


def git(folder: Path, *arguments: str) -> None:
    options = ("-c", "user.name=Dev", "-c", "user.email=dev@example.com", "-c", "gc.auto=0")
    subprocess.run(["git", *options, "-C", str(folder), *arguments], check=True, capture_output=True)


def make_repository(folder: Path) -> list[Path]:
    files = [folder / f"package{number // 1000}/module{number // 20}/file{number}.py" for number in range(FILES)]
    for number, file in enumerate(files):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"value = {number}\n")
    time.sleep(SETTLED_SECONDS)  # or git, too, would read the newest files again each time
    git(folder, "init")
    git(folder, "-c", "core.bigFileThreshold=1", "add", ".")  # into one pack, which is quicker to make
    git(folder, "commit", "-m", "Begin")
    return files


async def watch_loop(delays: list[float]) -> None:
    while True:
        start = time.perf_counter()
        await asyncio.sleep(0.01)
        delays.append(time.perf_counter() - start - 0.01)


async def main(scratch: Path) -> int:
    folder = scratch / "shop"
    files = make_repository(folder)
    checkpoints = Checkpoints(scratch / "checkpoints", CheckpointLimits(max_seconds=300))
    start = time.perf_counter()
    await checkpoints.take(folder, "chat")
    print(f"first checkpoint  {time.perf_counter() - start:6.2f} s")

    statuses, takes, delays = [], [], []
    for turn in range(ROUNDS):  # interleaved, so that load hits both alike
        for file in files[turn :: FILES // EDITS]:
            file.write_text(f"value = 'turn {turn}'\n")
        (folder / f"new{turn}.py").write_text("new = True\n")
        files[-1 - turn].unlink()
        start = time.perf_counter()
        git(folder, "status")
        statuses.append(time.perf_counter() - start)
        watching = asyncio.create_task(watch_loop(delays))
        start = time.perf_counter()
        await checkpoints.take(folder, "chat", as_of=time.time())
        takes.append(time.perf_counter() - start)
        watching.cancel()

    status, take = statistics.median(statuses), statistics.median(takes)
    print(f"git status        {status * 1000:6.0f} ms")
    print(f"later checkpoint  {take * 1000:6.0f} ms  {take / status:.2f}x")
    print(f"longest wait of the event loop  {max(delays) * 1000:.0f} ms")
    return take / status > LIMIT


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as made:
        sys.exit(asyncio.run(main(Path(made))))
