"""cursor-bridge status"""

import json
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from bridge.daemon.control import ask_status
from bridge.daemon.status.report import describe_report
from bridge.errors import BridgeError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

NOT_RUNNING = "The bridge is not running. Start it with `cursor-bridge run`, or `cursor-bridge service install`."


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Not needed: a user has one bridge.")] = None,
) -> None:
    """Show how the running bridge is. Exits 1 if it is not running."""
    report = ask_status()
    if as_json:
        print(json.dumps(msgspec.to_builtins(report or {"running": False, "connected": False}), indent=2))
    elif report:
        print("\n".join("".join(filter(str.isprintable, line)) for line in describe_report(report)))
    if report is None:
        raise BridgeError(NOT_RUNNING)
