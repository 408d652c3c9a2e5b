"""`cursor-bridge ui`"""

import asyncio
import contextlib
import threading
import webbrowser
from typing import Annotated

import typer

from bridge.cli import options, output
from bridge.history.types import LibraryConfig

app = typer.Typer(add_completion=False)


@app.command()
def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
    open_browser: Annotated[bool, typer.Option("--open/--no-open", help="Open the page in your browser.")] = True,
    redact: Annotated[bool, typer.Option(help="Hide keys, tokens and passwords on the page.")] = True,
    data_path: options.DataPath = None,
) -> None:
    """Browse, search, replay and export your chats in a local web page."""
    from bridge.history.viewer.server import serve

    output.report_warnings()

    async def run() -> None:
        async with serve(LibraryConfig(data_path=data_path), port=port, redact=redact) as address:
            print(address.url, flush=True)
            output.note("Anyone on this machine who has that address can read your chats. Ctrl+C stops.")
            if open_browser and output.is_terminal():
                threading.Thread(target=webbrowser.open, args=[address.once], daemon=True).start()
            await asyncio.Event().wait()

    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(run())
