"""`cursor-bridge setup`."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli.setup.dialogue import Choices
from bridge.cli.setup.steps import set_up

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@dataclass(frozen=True, slots=True)
class Terminal:
    is_interactive: bool

    def say(self, text: str) -> None:
        typer.echo(text, err=True)

    def ask(self, question: str, default: str | None) -> str:
        return str(typer.prompt(question, default=default, err=True))

    def secret(self, question: str) -> str:
        return str(typer.prompt(question, hide_input=True, err=True))

    def confirm(self, question: str, default: bool) -> bool:
        return typer.confirm(question, default=default, err=True)

    def require(self, option: str) -> None:
        if not self.is_interactive:
            self.say(f"error: There is no terminal to ask at, so give {option}.")
            raise typer.Exit(2)


def run_setup(config: Path | None) -> None:
    """For a first `run`, which goes on to be the bridge, so no service is offered."""
    set_up(Choices(config, service=False, runs_next=True), Terminal(is_interactive=True))


@app.command()
def setup(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="Write this config file.")] = None,
    token_stdin: Annotated[bool, typer.Option("--token-stdin", help="Read the token from standard input.")] = False,
    channel: Annotated[str | None, typer.Option(metavar="NAME", help="A name, SERVER/NAME, link or id.")] = None,
    user: Annotated[
        list[int] | None, typer.Option(metavar="ID", min=2, help="Allow this user, not the bot's owner. Repeatable.")
    ] = None,
    include: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Mirror only these. Repeatable.")] = None,
    exclude: Annotated[list[str] | None, typer.Option(metavar="GLOB", help="Never mirror these. Repeatable.")] = None,
    all_workspaces: Annotated[bool, typer.Option("--all-workspaces", help="Mirror every workspace.")] = False,
    install: Annotated[bool | None, typer.Option(help="Add the hooks and the companion to Cursor.")] = None,
    service: Annotated[bool | None, typer.Option(help="Run the bridge in the background.")] = None,
    no_input: Annotated[bool, typer.Option("--no-input", help="Ask nothing, even at a terminal.")] = False,
    steering: Annotated[bool, typer.Option("--steering", help="Add the hooks, with steering.")] = False,
    voice: Annotated[bool | None, typer.Option(help="Download the speech model, for voice notes.")] = None,
) -> None:
    """Connect a Discord bot and write the config. Running it again keeps your other settings."""
    if all_workspaces and include:
        raise typer.BadParameter("give --all-workspaces or --include, not both")
    if steering and install is False:
        raise typer.BadParameter("--steering needs the hooks, so leave out --no-install")
    if not all(glob.strip() for glob in (*(include or ()), *(exclude or ()))):
        raise typer.BadParameter("--include and --exclude need a path or a pattern")
    terminal = Terminal(sys.stdin.isatty() and not no_input)
    choices = Choices(
        config=config,
        token=_read_token(terminal) if token_stdin else None,
        channel=channel,
        user_ids=tuple(user or ()),
        include=_globs(include, all_workspaces),
        exclude=_globs(exclude, all_workspaces),
        install=install,
        service=service,
        steering=steering or None,
        voice=voice,
    )
    typer.echo(set_up(choices, terminal))


def _read_token(terminal: Terminal) -> str:
    if sys.stdin.isatty():
        return terminal.secret("Bot token")
    return sys.stdin.buffer.read().decode(errors="replace")  # whatever the locale, so that a BOM is known as one


def _globs(given: list[str] | None, clears: bool) -> tuple[str, ...] | None:
    if not given:
        return () if clears else None
    return tuple(str(Path(glob).resolve()) if glob.split("/")[0] in (".", "..") else glob for glob in given)
