"""Measures how often `blame` is right, and how long it takes.

python -m benchmarks.blame accuracy REPOSITORY [--revision HEAD] [--tuning]
python -m benchmarks.blame speed [--keep FOLDER] [--tenfold]

Accuracy replays each file's first-parent history as chats, one for each commit, and leaves every third commit out as
a person's. The right answer is `git blame`'s, on lines of 12 characters or more without their indentation. The files
are split in two by a hash of their paths: tune on the `--tuning` half, and publish the other.

Speed is CPU time, against reading every bubble with sqlite3 and json.loads. Exits 1 if a limit is passed.
"""

import argparse
import difflib
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from benchmarks.history import BASELINE, Bench, Cost
from benchmarks.profile import Profile, add_edited_file, generate
from bridge import LibraryConfig, blame_file
from bridge.demo.cursor import ScriptedChat, ScriptedCursor

MIN_PRECISION, MIN_RECALL = 0.95, 0.9
MIN_LINE_LENGTH = 12
MIN_COMMITS = 3
MAX_RATIO = 0.15
MAX_GROWTH = 2
MAX_MEGABYTES = 150


class FileHistory(NamedTuple):
    path: str
    versions: list[tuple[str, str]]  # each commit and the text that it left, oldest first
    writers: list[str]  # the commit of each line, by `git blame`


def read_histories(repository: Path, revision: str, is_tuning: bool) -> Iterator[FileHistory]:
    """Yield the history of each text file in one half of a repository, through renames."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", repository, "-c", "core.quotePath=false", *arguments]
        return subprocess.run(command, capture_output=True, check=True).stdout.decode(errors="replace")

    for path in filter(None, git("ls-tree", "-rz", "--name-only", revision).split("\0")):
        if crc32(path.encode()) % 2 != is_tuning:
            continue
        log = git("log", "--first-parent", "--follow", "--name-status", "--format=%H", revision, "--", path)
        names = []
        for commit, status, name in re.findall(r"^(\w{40,})\n\n(\w).*\t(.*)$", log, re.MULTILINE):
            names.append((commit, name))
            if status in "AC":
                break
        if len(names) < MIN_COMMITS:
            continue
        versions = [(commit, git("show", f"{commit}:{name}")) for commit, name in reversed(names)]
        if "\0" not in versions[-1][1]:
            blamed = git("blame", "--first-parent", "--porcelain", revision, "--", path)
            yield FileHistory(path, versions, re.findall(r"^([0-9a-f]{40,}) \d+ \d+", blamed, re.MULTILINE))


def list_hunks(before: str, after: str) -> list[list[str]]:
    """Return each hunk of a diff with three lines of context, its header first."""
    lines = difflib.unified_diff(before.split("\n")[:-1], after.split("\n")[:-1], lineterm="")
    return [hunk.split("\n") for hunk in re.split(r"\n(?=@@ )", "\n".join(lines))[1:]]


def edit_with_chunks(chat: ScriptedChat, path: str, before: str, after: str) -> None:
    """Store an edit as Cursor did in 2025: only its diff."""
    chunks = [
        {"oldStart": int(re.findall(r"\d+", header)[0]), "diffString": "\n".join(f"{x[0]} {x[1:]}" for x in lines)}
        for header, *lines in list_hunks(before, after)
    ]
    chat.tool("edit_file", {"relativeWorkspacePath": path}, {"diff": {"chunks": chunks}})


def edit_with_strings(chat: ScriptedChat, path: str, before: str, after: str) -> None:
    """Store an edit as a transcript does: a written file, or strings and their replacements with no line numbers."""
    if not before:
        chat.tool("write", {"path": path, "contents": after}, {})
        return
    for _, *lines in list_hunks(before, after):
        old, new = ("\n".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
        chat.tool("search_replace", {"path": path, "old_string": old, "new_string": new}, {})


FORMS: dict[str, Callable[[ScriptedChat, str, str, str], object]] = {
    "whole texts (Cursor 3)": ScriptedChat.edit_file,
    "diff chunks (2025)": edit_with_chunks,
    "replaced strings (transcripts)": edit_with_strings,
}


def count_lines(history: FileHistory, form: str, folder: Path) -> Counter[str]:
    """Replay one file as chats, and count its lines that agents wrote, that blame names, and that it names rightly."""
    file = folder / os.path.basename(history.path)
    file.write_bytes(history.versions[-1][1].encode())
    by_agents, before = set(), ""
    with ScriptedCursor(folder / "User") as cursor, cursor.back_at(1.7e9), cursor.batch():
        for number, (commit, after) in enumerate(history.versions, 1):
            if number % 3 and after != before:
                by_agents.add(commit)
                chat = cursor.new_chat(str(folder), id=commit)
                chat.prompt(f"Make commit {commit}")
                FORMS[form](chat, str(file), before, after)
            before = after
    spans = blame_file(file, LibraryConfig(folder / "User"))
    named = [span.session and span.session.id for span in spans for _ in range(span.start, span.end + 1)]
    counts: Counter[str] = Counter()
    for line, writer, chat_id in zip(before.removesuffix("\n").split("\n"), history.writers, named, strict=False):
        if len(line.strip()) >= MIN_LINE_LENGTH:
            counts.update(lines=1, written=writer in by_agents, named=bool(chat_id), right=chat_id == writer)
    return counts


def measure_accuracy(repository: Path, revision: str, is_tuning: bool) -> bool:
    """Print precision and recall for each form in which edits are stored, and return whether all are high enough."""
    histories = list(read_histories(repository, revision, is_tuning))
    if not histories:
        sys.exit(f"{repository} has no text file with {MIN_COMMITS} commits or more.")
    print(f"{len(histories)} files, {sum(len(each.versions) for each in histories)} versions")
    print(f"{'':<34}{'lines':>8}{'by agents':>11}{'precision':>11}{'recall':>8}")
    has_passed = True
    for form in FORMS:
        counts: Counter[str] = Counter()
        for history in histories:
            with tempfile.TemporaryDirectory(prefix="blame-benchmark-") as folder:
                os.environ.update(HOME=folder, XDG_CACHE_HOME=f"{folder}/cache", XDG_STATE_HOME=f"{folder}/state")
                counts += count_lines(history, form, Path(folder))
        precision, recall = counts["right"] / max(counts["named"], 1), counts["right"] / counts["written"]
        is_enough = precision >= MIN_PRECISION and recall >= MIN_RECALL
        has_passed &= is_enough
        figures = f"{counts['lines']:>8}{counts['written']:>11}{precision:>11.3f}{recall:>8.3f}"
        print(f"{form:<34}{figures}{'' if is_enough else '  UNDER'}", flush=True)
    return has_passed


def prepare_profile(folder: Path, scale: int) -> tuple[Profile, Path]:
    """Return a profile with edits and the file to blame, which are made unless an earlier run has left them."""
    user_dir, file = folder / f"User-{scale}", folder / f"shop-{scale}" / "orders.py"
    if not file.exists():
        add_edited_file(generate(user_dir, scale, edits=True), file)
    return Profile(user_dir, user_dir / "globalStorage" / "state.vscdb", [], [], []), file


def time_blames(bench: Bench, profile: Profile, file: Path) -> dict[str, Cost]:
    """Time a first blame, a later one, and one after Cursor has written."""
    blame = partial(bench.command, profile, "blame", str(file), "--json")
    costs = {"first blame": blame(runs=1, before=bench.drop_cache), "later blame": blame()}
    with ScriptedCursor(profile.user_dir) as cursor:
        turn = partial(cursor.new_chat(str(file.parent), "At work").turn, "Go on", "Done")
        costs["later blame, after a new turn"] = blame(before=turn)
    return costs


def measure_speed(folder: Path, is_tenfold: bool) -> bool:
    """Print the cost of blaming a 2,000-line file with 100 edits, and return whether it is within the limits."""
    bench = Bench(folder)
    profile, file = prepare_profile(folder, 1)
    print(f"{'':<44}{'wall s':>8}{'CPU s':>8}{'wall ×':>8}{'CPU ×':>8}{'MB':>7}  limit")
    baseline = bench.python("-c", BASELINE, profile.database, runs=3)
    bench.report("baseline", baseline, baseline)
    costs = time_blames(bench, profile, file)
    for work, cost in costs.items():
        bench.report(work, cost, baseline, MAX_RATIO if work.startswith("later") else 0, MAX_MEGABYTES)
    if is_tenfold:
        print("With ten times the chats, against the same work above:")
        for work, cost in time_blames(bench, *prepare_profile(folder, 10)).items():
            bench.report(work, cost, costs[work], MAX_GROWTH if work.startswith("later") else 0, MAX_MEGABYTES)
    return not bench.has_failed


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure blame.")
    kinds = parser.add_subparsers(dest="kind", required=True)
    accuracy, speed = kinds.add_parser("accuracy"), kinds.add_parser("speed")
    accuracy.add_argument("repository", type=Path)
    accuracy.add_argument("--revision", default="HEAD")
    accuracy.add_argument("--tuning", action="store_true", help="use the half of the files that is not published")
    speed.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the profiles there, for the next run")
    speed.add_argument("--tenfold", action="store_true", help="also compare at ten times the size (12 GB)")
    given = parser.parse_args()
    if given.kind == "accuracy":
        sys.exit(not measure_accuracy(given.repository, given.revision, given.tuning))
    with tempfile.TemporaryDirectory(prefix="blame-benchmark-") as folder:
        sys.exit(not measure_speed((given.keep or Path(folder)).absolute(), given.tenfold))


if __name__ == "__main__":
    main()
