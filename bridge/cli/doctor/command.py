"""`cursor-bridge doctor`."""

import json
import sys
from pathlib import Path
from typing import Annotated, TextIO

import typer

from bridge.cli.doctor.checks import check_all
from bridge.cli.doctor.daemon import check_round_trip
from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.learnt import report_learnt
from bridge.cli.doctor.report import as_json, bug_report, has_passed

COLOURS = {"ok": None, "note": None, "warn": "yellow", "fail": "red"}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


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
    """A legacy encoding would show a pass and a failure as the same "?"."""
    return text if "utf" in stream.encoding.lower() else text.replace("✓", "+").replace("✗", "x")
