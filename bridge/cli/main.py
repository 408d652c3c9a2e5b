"""The table of commands. Only the one that is asked for is loaded, so each pays for its own libraries alone."""

import gc
import importlib
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup
from typer.main import get_command

from bridge.errors import BridgeError, InvalidConfigError, SetupError

PROGRAM = "cursor-bridge"
EXIT_FAILED, EXIT_USAGE, EXIT_SETUP = 1, 2, 78

# Each is in the Typer `app` of the module bridge.cli.<name>, unless `_MODULES` names another.
COMMANDS = {
    "Bridge": {
        "run": "Mirror Cursor's chats to Discord, and deliver your replies.",
        "demo": "Watch the bridge work, with no token, Cursor or display.",
        "setup": "Connect a Discord bot, and write the config file.",
        "doctor": "Check every part, and say how to fix what is broken.",
        "status": "Show what the running bridge is doing.",
        "service": "Run the bridge in the background, from login on.",
        "logs": "Show the bridge's log.",
        "send": "Post a file in the thread of the agent that runs this.",
        "install": "Add the hooks and the companion extension to Cursor.",
        "uninstall": "Remove the hooks and the companion extension from Cursor.",
        "hook": "Answer one of Cursor's hooks. Cursor runs this itself.",
    },
    "History": {
        "list": "List your chats, newest first.",
        "show": "Read one chat.",
        "find": "Find the chat that you half remember, by its words.",
        "search": "Find exact text in all your chats.",
        "blame": "See which chat and prompt wrote each line of a file.",
        "export": "Save chats as JSON, Markdown or HTML.",
        "analyze": "See how chats used their tools and their context.",
        "ui": "Browse, replay and export chats in your web browser.",
        "mcp": "Let an agent search and read your chats, as an MCP server.",
        "backup": "Keep a copy of your chats, for when Cursor loses one.",
    },
}
# An earlier release's logon task cannot start the daemon, so each of these repairs it, and not only `run`.
SERVICE_COMMANDS = ("run", "setup", "doctor", "status", "service", "logs", "install")
LOOKUPS = ("list", "find", "search")  # these leave no thread, process or open file for Python to tidy up at exit
_LOOKUP_GC_THRESHOLD = 200_000  # a lookup makes many small objects for each chat, and hardly any cycles
_MODULES = {
    "doctor": "doctor.command",
    "service": "service.command",
    "setup": "setup.command",
    "demo": "run",
    "uninstall": "install",
    "status": "client",
    "logs": "client",
    "send": "client",
    "hook": "client",
}


class _Commands(TyperGroup):
    """The command group. Help and completion list placeholders, and a command's module loads when it is chosen."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for panel, commands in COMMANDS.items():
            for name, summary in commands.items():
                self.add_command(TyperCommand(name, help=summary, rich_help_panel=panel))

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        """Load the module of the chosen command, and return the real command in its placeholder's stead."""
        name, placeholder, rest = super().resolve_command(ctx, args)
        if placeholder is None:
            return name, None, rest
        command = get_command(importlib.import_module(f"bridge.cli.{_MODULES.get(str(name), name)}").app)
        if isinstance(command, TyperGroup):  # a module of several commands, or one command with subcommands
            command = command.commands.get(str(name), command)
        _resume_collecting(name)
        if sys.platform == "win32" and name in SERVICE_COMMANDS:
            _upgrade_logon_task()
        command.help = command.help or placeholder.help
        return name, command, rest

    def invoke(self, ctx: Any) -> Any:
        """Run the command, and turn an expected error into one line and an exit code."""
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except (BridgeError, OSError) as error:
            from bridge.cli import output

            if isinstance(error, OSError):
                output.silence_stdout()
            if isinstance(error, BrokenPipeError):  # the reader has all that it wanted
                raise typer.Exit from None
            output.note(f"error: {error}")
            raise typer.Exit(_exit_code(error, ctx.invoked_subcommand)) from None


def _upgrade_logon_task() -> None:
    """Bring Windows' logon task up to date, or warn that it cannot start the bridge."""
    from bridge.cli.service.windows import upgrade_logon_task

    try:
        upgrade_logon_task()
    except (BridgeError, OSError) as error:
        print(f"warning: The logon task is out of date ({error}). Run `{PROGRAM} service install`.", file=sys.stderr)


def _resume_collecting(command: str | None) -> None:
    """Turn the garbage collector back on after loading. Modules last, so it is spared walking them, also at exit."""
    if not gc.isenabled():
        gc.freeze()
        if command in LOOKUPS:
            gc.set_threshold(_LOOKUP_GC_THRESHOLD)
        gc.enable()


def _exit_code(error: Exception, command: str | None) -> int:
    if isinstance(error, SetupError) and command == "run":
        return EXIT_SETUP
    return EXIT_USAGE if isinstance(error, InvalidConfigError) else EXIT_FAILED


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(PROGRAM, version("cursor-discord-bridge"))
        raise typer.Exit


app = typer.Typer(cls=_Commands, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})


@app.callback()
def _program(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", is_eager=True, callback=_show_version)
    ] = False,
) -> None:
    """Follow and answer Cursor's agents from Discord. Search, export and replay your Cursor history."""


def run() -> None:
    """Set up the output streams, and run the command line."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # closed, or under pythonw. With no stderr, `print` would fall back to stdout
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # A file or a pipe gets UTF-8, unless another encoding was asked for. A chat can hold more than that one.
            is_chosen = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            errors = "replace" if stream is sys.stdout else stream.errors
            stream.reconfigure(encoding=None if is_chosen else "utf-8", errors=errors)
    # Not `app()`, which installs a traceback printer that can show local variables, and so a token.
    get_command(app).main(prog_name=PROGRAM)
