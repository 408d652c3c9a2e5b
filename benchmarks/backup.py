"""Times `backup`, and reading from it, as whole processes on a heavy user's profile with edits added.

python -m benchmarks.backup [--scale 1] [--tenfold]

The baseline reads every bubble with sqlite3 and json.loads. Exits 1 if a limit is passed.
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.history import BASELINE, Bench, Cost
from benchmarks.profile import RARE_WORD, Profile, generate
from bridge.demo.cursor import ScriptedCursor

MAX_MEGABYTES = 150
EDITS, EDITED_LINES = 100, 2000


def add_edits(profile: Profile) -> str:
    """Add a chat that edits one long file many times, and return its id."""
    lines = [f"value_{number} = compute({number})\n" for number in range(EDITED_LINES)]
    with ScriptedCursor(profile.user_dir) as cursor, cursor.back_at(1_770_000_000):
        chat = cursor.new_chat(profile.workspaces[0], "Many edits")
        chat.prompt("Rework it")
        for number in range(EDITS):
            before = "".join(lines)
            lines[number * 17] = f"edited_{number} = rework({number})\n"
            chat.edit_file("long.py", before, "".join(lines))
        chat.finish()
    return chat.id


def measure(bench: Bench, scale: float) -> dict[str, Cost]:
    """Report the backups of one profile, and return what later lookups cost once Cursor has lost all of it."""
    profile, is_full_size = generate(bench.folder / "User", scale), scale >= 1
    edited_id = add_edits(profile)
    baseline = bench.python("-c", BASELINE, profile.database, runs=2)
    bench.report(f"baseline, {profile.database.stat().st_size / 1e9:.1f} GB", baseline, baseline)
    bench.command(profile, "backup", "--help", runs=1)  # compiles the modules

    def report(work: str, cost: Cost, ratio: float = 0) -> None:
        bench.report(work, cost, baseline, ratio if is_full_size else 0, MAX_MEGABYTES)

    report("first backup", bench.command(profile, "backup", runs=1), 3)
    size = sum(file.stat().st_size for file in bench.folder.rglob("cursor-bridge/backup*.db"))
    print(f"{'its size, of the profile':<68}{size / profile.database.stat().st_size:>8.3f}{size / 1e6:>7.0f}")
    report("backup with nothing new", bench.command(profile, "backup", runs=3), 0.1)
    with ScriptedCursor(profile.user_dir) as cursor:
        turn = partial(cursor.new_chat(profile.workspaces[0], "At work").turn, "Go on", "Done")
        report("backup after a new turn", bench.command(profile, "backup", runs=3, before=turn))
    report("later list, beside the backup", bench.command(profile, "list", runs=3))
    shutil.rmtree(profile.user_dir)
    lookups = {"list": ["list"], "show": ["show", edited_id], "find": ["find", RARE_WORD]}
    costs = {
        f"later {name}, from the backup": bench.command(profile, *words, runs=3) for name, words in lookups.items()
    }
    for work, cost in costs.items():
        report(work, cost)
    return costs


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the backup.")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--tenfold", action="store_true", help="then again at ten times the size (14 GB of disk)")
    given = parser.parse_args()
    print(f"{'':<44}{'wall s':>8}{'CPU s':>8}{'wall ×':>8}{'CPU ×':>8}{'MB':>7}  limit")
    has_failed = False
    usual: dict[str, Cost] = {}
    for times in (1, 10) if given.tenfold else (1,):
        with tempfile.TemporaryDirectory(prefix="backup-benchmark-") as folder:
            os.environ["XDG_STATE_HOME"] = os.path.join(folder, "state")  # never the user's own backup
            bench = Bench(Path(folder))
            costs = measure(bench, given.scale * times)
            for work, cost in usual.items():
                bench.report(f"{work}, of the usual", costs[work], cost, 2)
            has_failed, usual = has_failed or bench.has_failed, costs
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
