"""`cursor-bridge doctor`, and what `--live` reports of this Cursor."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, TextIO

import typer

from bridge.cli.doctor.checks import check_all, describe_layouts
from bridge.cli.doctor.daemon import check_round_trip
from bridge.cli.doctor.report import Check, CheckContext, as_json, bug_report, has_passed
from bridge.daemon.agents.editor.learnt import ObservedBehaviour
from bridge.daemon.wording import duration

UNSEEN = "Not seen yet."
COLOURS = {"ok": None, "note": None, "warn": "yellow", "fail": "red"}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def report_learnt(context: CheckContext) -> Iterator[Check]:
    """Yield a note for each thing observed of Cursor. It needs a running bridge, which has the store."""
    if context.report and (learnt := context.report.learnt):
        yield Check("seen version", "note", f"Cursor {learnt.version}.")
        yield Check("seen layouts", "note", f"{describe_layouts(context.partial_settings)}.")
        yield Check("seen commands", "note", _describe_commands(learnt) or UNSEEN)
        yield Check("seen waits", "note", _describe_waits(learnt) or UNSEEN)
        yield Check("seen replies", "note", _describe_follow_ups(learnt) or UNSEEN)


def _describe_commands(learnt: ObservedBehaviour) -> str:
    return ", ".join(f"{name} {'present' if is_there else 'MISSING'}" for name, is_there in learnt.commands.items())


def _describe_waits(learnt: ObservedBehaviour) -> str:
    if not (learnt.longest_hook_wait or learnt.follow_ups):
        return ""
    longest, honoured = duration(learnt.longest_hook_wait), duration(learnt.longest_honoured_wait)
    wait_limit = learnt.find_wait_limit()
    limit = f" Cursor seems to end hooks after {duration(wait_limit)}." if wait_limit else ""
    return f"A hook has waited {longest}; {honoured} before a follow-up that was honoured.{limit}"


def _describe_follow_ups(learnt: ObservedBehaviour) -> str:
    counts = learnt.follow_ups.items()
    return " ".join(f"After {ending} turns, {each.honoured} of {each.handed} honoured." for ending, each in counts)


@app.command()
def doctor(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Use this config file.")] = None,
    wants_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    live: Annotated[
        bool, typer.Option("--live", help="Also follow one reply of yours, and print a bug report.")
    ] = False,
) -> None:
    """Check Cursor, Discord and the running bridge, and say how to fix what is wrong."""
    checks = []
    for check in check_all(config):
        checks.append(check)
        if live or not wants_json:
            typer.secho(_legible(check.lines(), sys.stderr if live else sys.stdout), fg=COLOURS[check.status], err=live)
    if live:
        checks.append(check_round_trip(lambda text: typer.echo(text, err=True)))
        checks += report_learnt(CheckContext(config))
    if wants_json:
        typer.echo(json.dumps(as_json(checks), indent=2))
    elif live:
        typer.echo("\nFor a bug report, paste this. It holds no secrets and no chat text.", err=True)
        typer.echo(_legible(bug_report(checks), sys.stdout))
    raise typer.Exit(0 if has_passed(checks) else 1)


def _legible(text: str, stream: TextIO) -> str:
    """Replace ✓ and ✗ for a legacy encoding, which would show both as "?"."""
    return text if "utf" in stream.encoding.lower() else text.replace("✓", "+").replace("✗", "x")
