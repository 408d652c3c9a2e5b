"""cursor-bridge status"""

import json
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from bridge.daemon.control import ask_daemon
from bridge.daemon.report import Report, describe
from bridge.errors import BridgeError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

NOT_RUNNING = "The bridge is not running. Start it with `cursor-bridge run`, or `cursor-bridge service install`."


@app.command()
def status(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: Annotated[Path | None, typer.Option(help="Accepted and not needed: a user has one daemon.")] = None,
) -> None:
    """Show how the running bridge is. Exits 1 if it is not running."""
    answer = ask_daemon("status", timeout=15)
    if answer is None:
        if as_json:
            print(json.dumps({"running": False, "connected": False}, indent=2))
        raise BridgeError(NOT_RUNNING)
    if "error" in answer:
        raise BridgeError(answer["error"])
    if as_json:
        print(json.dumps(answer, indent=2))
        return
    try:
        lines = describe(msgspec.convert(answer, Report))
    except msgspec.ValidationError:
        raise BridgeError("The running bridge is another version than this command. Restart it.") from None
    print("\n".join("".join(filter(str.isprintable, line)) for line in lines))
