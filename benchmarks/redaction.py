"""How much the redactor finds, how much it hides wrongly, and what it costs.

Run: python -m benchmarks.redaction [--against FILE]

FILE is another redactor to measure beside this one: a module with a `redact` function. Exits 1 if hostile text costs
more than linear time.
"""

import argparse
import json
import runpy
import sys
import sysconfig
import zlib
from collections.abc import Callable
from pathlib import Path

from benchmarks.cpu_time import measure_cpu
from bridge.base.redact import MARK, redact, without_unfinished_secret
from tests.base.redact.corpus import HARMLESS, SECRETS
from tests.base.redact.hostile import NEAR_MISSES

Redactor = Callable[[str], str]

HOSTILE_CHARS = 50_000
GROWTH_LIMIT = 8.0  # for four times the text, where linear time gives 4 and quadratic time 16
SUFFIXES = {".py", ".pyi", ".js", ".ts", ".md", ".rst", ".txt", ".json", ".toml", ".yaml", ".html", ".h", ".c"}


def read_installed_files() -> list[str]:
    """Half of the standard library and the installed packages, by a hash of the path."""
    texts = []
    for root in (Path(sysconfig.get_path("stdlib")), Path(sysconfig.get_path("purelib"))):
        for path in sorted(root.rglob("*")):
            inside = path.relative_to(root)
            is_text = path.is_file() and (path.suffix in SUFFIXES or path.name == "METADATA")
            if is_text and "site-packages" not in inside.parts and zlib.crc32(inside.as_posix().encode()) % 2:
                texts.append(path.read_text(encoding="utf-8", errors="replace"))
    return texts


def report_corpus(redactor: Redactor) -> None:
    for half, is_kept_aside in (("tuning", False), ("kept aside", True)):
        found = [case.is_handled_by(redactor) for case in SECRETS if case.is_kept_aside == is_kept_aside]
        alarms = [not case.is_handled_by(redactor) for case in HARMLESS if case.is_kept_aside == is_kept_aside]
        print(f"  {half:11} hidden {sum(found)} of {len(found)} secrets, {sum(alarms)} of {len(alarms)} look-alikes")


def report_files(redactor: Redactor, texts: list[str]) -> None:
    megabytes = sum(map(len, texts)) / 1e6
    marks = sum(redactor(text).count(MARK) - text.count(MARK) for text in texts)
    print(f"  files       {marks} marks in {megabytes:.0f} MB")
    lines = [line for text in texts[::20] for line in text.splitlines()]
    for name, pieces in (("whole files", texts[::4]), ("lines", lines)):
        seconds = measure_cpu(run_all, redactor, pieces)
        baseline = measure_cpu(run_all, json.dumps, pieces)
        per_megabyte = seconds * 1e9 / sum(map(len, pieces))
        print(f"  {name:11} {per_megabyte:.0f} ms a MB, {seconds / baseline:.1f}x json.dumps")


def run_all(function: Callable[[str], str], pieces: list[str]) -> None:
    for piece in pieces:
        function(piece)


def report_hostile() -> bool:
    """Returns whether the time grows linearly."""
    results = []
    for unit in NEAR_MISSES:
        small, large = (measure_cpu(redact, unit * (size // len(unit))) for size in (HOSTILE_CHARS, 4 * HOSTILE_CHARS))
        results.append((large / small, large * 1e6 / (4 * HOSTILE_CHARS), unit))
    growth, _, unit = max(results)
    print(f"hostile text: at worst {growth:.1f}x the time for 4x the text, with {unit!r}")
    _, seconds, unit = max(results, key=lambda result: result[1])
    print(f"hostile text: at worst {seconds:.1f} s a MB, with {unit!r}")
    return growth < GROWTH_LIMIT


def report_holding() -> None:
    manual = "\n".join(path.read_text(encoding="utf-8") for path in sorted(Path("docs").glob("*.md")))
    ends = [at for at, character in enumerate(manual) if character == "\n" and manual[at - 1] != "\n"]
    texts = [manual[:end] for end in ends]
    held = sum(without_unfinished_secret(text) != text for text in texts)
    seconds = measure_cpu(run_all, without_unfinished_secret, texts)
    print(f"growing text: held at {held} of {len(texts)} line ends of docs/, {seconds * 1000 / len(texts):.2f} ms each")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="FILE")
    other = parser.parse_args().against
    texts = read_installed_files()
    for name, redactor in {
        "this redactor": redact,
        **({other: runpy.run_path(other)["redact"]} if other else {}),
    }.items():
        print(name)
        report_corpus(redactor)
        report_files(redactor, texts)
    report_holding()
    return 0 if report_hostile() else 1


if __name__ == "__main__":
    sys.exit(main())
