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
from bridge.cursor.locate import locate
from bridge.demo.cursor import ScriptedCursor

MAX_MEGABYTES = 150
EDITED_ID = "ed17ed00-0000-4000-8000-000000000000"  # the same in every profile, so that one command shows it
LOOKUPS = {"list": ["list"], "show": ["show", EDITED_ID], "find": ["find", RARE_WORD], "search": ["search", RARE_WORD]}
EDITS, EDITED_LINES = 100, 2000


def add_edits(profile: Profile) -> None:
    """Add a chat that edits one long file many times."""
    lines = [f"value_{number} = compute({number})\n" for number in range(EDITED_LINES)]
    with ScriptedCursor(profile.user_dir) as cursor, cursor.back_at(1_770_000_000):
        chat = cursor.new_chat(profile.workspaces[0], "Many edits", EDITED_ID)
        chat.prompt("Rework it")
        for number in range(EDITS):
            before = "".join(lines)
            lines[number * 17] = f"edited_{number} = rework({number})\n"
            chat.edit_file("long.py", before, "".join(lines))
        chat.finish()


def measure(bench: Bench, scale: float) -> Profile:
    """Report the backups of a new profile, and what later lookups cost once Cursor has lost all of it."""
    profile, is_full_size = generate(bench.folder / str(scale) / "User", scale, edits=True), scale >= 1
    add_edits(profile)
    baseline = bench.python("-c", BASELINE, profile.database, runs=2)
    bench.report(f"baseline, {profile.database.stat().st_size / 1e9:.1f} GB", baseline, baseline)
    bench.command(profile, "backup", "--help", runs=1)  # compiles the modules

    def report(work: str, cost: Cost, ratio: float = 0) -> None:
        bench.report(work, cost, baseline, ratio if is_full_size else 0, MAX_MEGABYTES)

    report("first backup", bench.command(profile, "backup", runs=1), 3)
    size = locate(profile.user_dir).backup_file.stat().st_size
    print(f"{'its size, of the profile':<68}{size / profile.database.stat().st_size:>8.3f}{size / 1e6:>7.0f}")
    report("backup with nothing new", bench.command(profile, "backup", runs=3), 0.1)
    with ScriptedCursor(profile.user_dir) as cursor:
        turn = partial(cursor.new_chat(profile.workspaces[0], "At work").turn, "Go on", "Done")
        report("backup after a new turn", bench.command(profile, "backup", runs=3, before=turn))
    report("later list, beside the backup", bench.command(profile, "list", runs=3))
    shutil.rmtree(profile.user_dir)
    for name, words in LOOKUPS.items():
        report(f"later {name}, from the backup", bench.command(profile, *words, runs=3))
    return profile


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the backup.")
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--tenfold", action="store_true", help="then again at ten times the size (14 GB of disk)")
    given = parser.parse_args()
    print(f"{'':<44}{'wall s':>8}{'CPU s':>8}{'wall ×':>8}{'CPU ×':>8}{'MB':>7}  limit")
    with tempfile.TemporaryDirectory(prefix="backup-benchmark-") as folder:
        os.environ["XDG_STATE_HOME"] = os.path.join(folder, "state")  # never the user's own backup
        bench = Bench(Path(folder))
        usual = measure(bench, given.scale)
        if given.tenfold:
            profiles = [usual, measure(bench, given.scale * 10)]
            for name, words in LOOKUPS.items():
                bench.report_growth(f"later {name}, from the backup, of the usual", words, profiles)
    sys.exit(bench.has_failed)


if __name__ == "__main__":
    main()
