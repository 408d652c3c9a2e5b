"""Commands, arguments and flags, as `--help` shows them."""

import io
import os
import re
import sys
from contextlib import redirect_stdout, suppress
from importlib.metadata import entry_points
from unittest.mock import patch

from tests.released.surface import facts, path

PROGRAM = "cursor-bridge"


def run(*arguments):
    """What the installed command prints. It runs in this process, since starting one for each costs ten times more."""
    (script,) = entry_points(group="console_scripts", name=PROGRAM)
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    with patch.object(sys, "argv", [PROGRAM, *arguments]), redirect_stdout(output), suppress(SystemExit):
        script.load()()
    return output.buffer.getvalue().decode()


def describe(*command):
    os.environ["TYPER_USE_RICH"] = "0"  # plain help, with no boxes
    text = run(*command, "--help")
    name = path("commands", PROGRAM, *command)
    if text:
        yield from describe_help(name, text)
    for subcommand, _ in _entries(text, "Commands"):
        yield from describe(*command, subcommand)


def describe_help(name, text):
    yield name, {}
    for position, (_, about) in enumerate(_entries(text, "Arguments")):
        yield path(name, f"argument {position + 1}"), _notes(about)
    for heading, about in _entries(text, "Options"):
        flags = re.findall(r"(?<!\S)-[\w-]+", heading)
        value = heading.partition(flags[-1])[2].strip()
        choices = re.fullmatch(r"<(\S+\|\S+)>", value)
        known = _notes(about) | facts(
            takes="a value" if value else "nothing", choices=choices and choices[1].split("|")
        )
        yield from ((path(name, flag), known) for flag in flags)


def _entries(text, title):
    """The heading and the unwrapped description of each entry under that title."""
    section = re.search(rf"^{title}:\n((?: .*\n)+)", text, re.MULTILINE)
    for entry in re.findall(r"^  (\S.*\n(?:   .*\n)*)", section[1] if section else "", re.MULTILINE):
        heading, about = re.split(r"  |\n", entry, maxsplit=1)
        yield heading, " ".join(re.sub(r"(?<=\w-)\n +", "", about).split())


def _notes(about):
    """Help ends an entry with notes such as `[default: 0; 0<=x<=65535]`."""
    found = re.search(r"\[([^\[]*)\]$", about)
    notes = found[1].split("; ") if found else []
    default = next((note.removeprefix("default: ") for note in notes if note.startswith("default: ")), "unset")
    return {"required": True} if "required" in notes else {"default": default}
