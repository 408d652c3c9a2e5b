"""Times `list`, `find` and `search` beside agentsview 0.46, on the same heavy user's profile.

python -m benchmarks.peer [--profile FOLDER] [--runs 41]

Both are installed into one new environment, so that each starts by its console script from the same Python.
agentsview runs offline, in a temporary home, with its server started and its own index built. They take turns, and the
best wall time of each counts, since part of agentsview's work is done in its server. The profile has edits, and layout
E, the newest that agentsview reads. Exits 1 if a limit is passed.
"""

import argparse
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from benchmarks.profile import RARE_WORD, generate

PROJECT = Path(__file__).parents[1]
PEER = "agentsview==0.46.1"
MAX_RATIO = 1.25
SYNC_SECONDS = 600
EVERY_CHAT = ("--include-one-shot", "--include-automated")
LOOKUPS = {  # our arguments, then agentsview's
    "list": (["list"], ["session", "list", "--limit", "20", *EVERY_CHAT]),
    "word search": (["find", RARE_WORD], ["session", "search", RARE_WORD, "--fts", "--limit", "10", *EVERY_CHAT]),
    "substring search": (["search", RARE_WORD], ["session", "search", RARE_WORD, "--in", "messages", *EVERY_CHAT]),
}


def install_both(folder: Path) -> Path:
    """Install this checkout and the peer into a new environment, and return the folder of their programs."""
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    pinned = ["--constraints", str(PROJECT / "requirements.txt")]
    subprocess.run([*uv, "pip", "install", "--python", folder, *pinned, PROJECT, PEER], check=True)
    return folder / "bin"


@contextmanager
def offline_environment(home: Path, user_dir: Path) -> Iterator[dict[str, str]]:
    """Yield an environment with that home, whose proxy is a port of our own that refuses every connection."""
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        proxy = f"http://127.0.0.1:{closed_port.getsockname()[1]}"
        yield {
            "PATH": os.environ["PATH"],
            "HOME": str(home),
            "PYTHONPYCACHEPREFIX": str(home / "compiled"),
            "HTTP_PROXY": proxy,
            "HTTPS_PROXY": proxy,
            "CURSOR_IDE_DIR": str(user_dir / "globalStorage"),
            "AGENTSVIEW_TELEMETRY_ENABLED": "0",
            "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
        }


@contextmanager
def serving(agentsview: Path, environment: dict[str, str]) -> Iterator[None]:
    """Run agentsview's server on loopback, from when it has read the whole profile."""
    command = [str(agentsview), "serve", "--host", "127.0.0.1", "--port", "0", "--no-browser", "--no-update-check"]
    log = Path(environment["HOME"], "server.log")
    with log.open("w") as file, subprocess.Popen(command, env=environment, stdout=file, stderr=file) as server:
        try:
            deadline = time.monotonic() + SYNC_SECONDS
            while "listening" not in log.read_text().lower():
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"agentsview's server did not start:\n{log.read_text()}")
                time.sleep(0.5)
            subprocess.run([agentsview, "sync"], env=environment, capture_output=True, check=True)
            yield
        finally:
            server.terminate()


def time_command(command: Sequence[str | Path], environment: dict[str, str], expected: str) -> float:
    """Return a command's wall time. Exit unless it prints `expected`, since finding nothing is quick."""
    began = time.perf_counter()
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    elapsed = time.perf_counter() - began
    if done.returncode or expected not in done.stdout:
        sys.exit(f"{command} did not print {expected!r}:\n{done.stdout}{done.stderr}")
    return elapsed


def main() -> None:
    """Print each lookup's two times and their ratio."""
    parser = argparse.ArgumentParser(description="Measure the history commands beside agentsview.")
    parser.add_argument("--profile", type=Path, help="one from benchmarks.profile --layout E --edits")
    parser.add_argument("--runs", type=int, default=41)
    given = parser.parse_args()
    has_failed = False
    with tempfile.TemporaryDirectory(prefix="peer-benchmark-") as folder:
        user_dir = given.profile or generate(Path(folder, "User"), layout="E", edits=True).user_dir
        programs = install_both(Path(folder, "venv"))
        agentsview = programs / "agentsview"
        with offline_environment(Path(folder), user_dir) as environment, serving(agentsview, environment):
            print(f"{'':<20}{'ours ms':>10}{'theirs ms':>10}{'ratio':>8}  limit")
            for work, (our_words, their_words) in LOOKUPS.items():
                commands = (
                    [programs / "cursor-bridge", *our_words, "--data-path", str(user_dir)],
                    [agentsview, *their_words],
                )
                expected = "Task " if work == "list" else RARE_WORD
                rounds = [[time_command(each, environment, expected) for each in commands] for _ in range(given.runs)]
                ours, theirs = map(min, zip(*rounds, strict=True))
                is_over = ours > MAX_RATIO * theirs
                has_failed |= is_over
                figures = f"{ours * 1000:>10.0f}{theirs * 1000:>10.0f}{ours / theirs:>8.2f}"
                print(f"{work:<20}{figures}  {MAX_RATIO}{'  OVER' * is_over}", flush=True)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
