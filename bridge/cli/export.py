"""`cursor-bridge export`"""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from bridge.cli import options as shared
from bridge.cli.output import note, progress_bar, report_warnings, silence_stdout
from bridge.errors import BridgeError
from bridge.history.export import api
from bridge.history.export.options import ExportOptions, Format, Part
from bridge.history.export.text import counted
from bridge.history.full_chat import FullChat, open_chat, open_chats
from bridge.history.sessions import Period
from bridge.history.types import LibraryConfig

app = typer.Typer(add_completion=False)

PASSPHRASE = "CURSOR_BRIDGE_PASSPHRASE"


def _omit_option(name: str, what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(f"--no-{name}", help=what, rich_help_panel="Leave out")
    return option


@app.command()
def export(
    session_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A chat's id, or its start.", autocompletion=shared.complete_id)
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every chat, subagents included.")] = False,
    workspace: shared.Workspace = None,
    since: shared.Since = None,
    until: shared.Until = None,
    format: Annotated[
        Format | None,
        typer.Option("--format", "-f", help="md is markdown. By default what --output ends in, else json."),
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="A file or a folder. By default stdout.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace existing files.")] = False,
    no_content: Annotated[bool, _omit_option("content", "The text of prompts and replies.")] = False,
    no_thinking: Annotated[bool, _omit_option("thinking", "The agent's thinking.")] = False,
    no_tools: Annotated[bool, _omit_option("tools", "Tool calls and their results.")] = False,
    no_diffs: Annotated[bool, _omit_option("diffs", "Code changes.")] = False,
    no_context: Annotated[bool, _omit_option("context", "Attachments and MCP servers.")] = False,
    no_rules: Annotated[bool, _omit_option("rules", "Project and personal rules.")] = False,
    redact: Annotated[bool, typer.Option(help="Take out keys, tokens and passwords.")] = True,
    anonymize_paths: Annotated[
        bool, typer.Option("--anonymize-paths", help="Hide home folders and user names.")
    ] = False,
    encrypt: Annotated[
        bool, typer.Option("--encrypt", help=f"With age, to a passphrase: asked for, or from ${PASSPHRASE}.")
    ] = False,
    recipient: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Encrypt to this age or SSH public key. Repeatable.")
    ] = None,
    data_path: shared.DataPath = None,
) -> None:
    """Export a chat with all that the agent was given, thought, ran and changed."""
    if (session_id is None) != every:
        raise typer.BadParameter("give one chat's ID, or --all. `cursor-bridge list` shows the ids.")
    for name, value in {"--workspace": workspace, "--since": since, "--until": until}.items():
        if value is not None and not every:
            raise typer.BadParameter(f"{name} goes with --all.")
    output = None if output == "-" else output
    if output == "":
        raise typer.BadParameter("--output is empty.")
    format = format or api.format_for(output)
    if every and not output and (format == "html" or encrypt or recipient):
        raise typer.BadParameter("this makes one file for each chat, so give a folder with --output.")
    try:
        options = ExportOptions(format, frozenset(), redact, anonymize_paths, recipients=tuple(recipient or ()))
    except BridgeError as error:
        raise typer.BadParameter(str(error)) from None

    report_warnings()
    config, period = LibraryConfig(data_path, workspace), Period.parse(since, until)
    chats = [open_chat(session_id, config)] if session_id is not None else open_chats(config, period=period)
    if not chats:
        note(f"No chats{shared.describe_scope(config, period) or ' yet'}.")
    parts: dict[Part, bool] = {"content": no_content, "thinking": no_thinking, "tools": no_tools}
    parts |= {"diffs": no_diffs, "context": no_context, "rules": no_rules}
    omit = frozenset(part for part, is_out in parts.items() if is_out)
    options = replace(options, omit=omit, passphrase=_ask_passphrase() if encrypt and not recipient else None)
    if not output:
        _to_stdout(chats, options, as_list=every and format == "json")
    elif every:
        _to_folder(chats, output, options, force)
    else:
        path = api.to_file(chats[0], output, options, "cli", force=force)
        _warn_if_shared(path.parent)
        if sys.stderr.isatty() or path.name != Path(output).name:  # a script knows the name that it gave
            note(f"Exported to {path}")


def _ask_passphrase() -> str:
    if passphrase := os.environ.get(PASSPHRASE):
        return passphrase
    if not sys.stdin.isatty():
        raise typer.BadParameter(f"there is no terminal to ask for a passphrase. Set {PASSPHRASE} or give --recipient.")
    return str(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=True, err=True))


def _to_stdout(chats: list[FullChat], options: ExportOptions, *, as_list: bool) -> None:
    try:
        out = sys.stdout.buffer
        out.write(b"[\n" if as_list else b"")
        for number, chat in enumerate(chats):
            if number:
                out.write(b",\n" if as_list else b"\n")
            api.to_stream(chat, out, options, "cli", "stdout", armored=sys.stdout.isatty())
        out.write(b"]\n" if as_list else b"")
        out.flush()
    except BrokenPipeError:
        raise  # `| head` has seen enough
    except OSError as error:
        silence_stdout()
        raise BridgeError(f"The export was cut short: {error.strerror}. Use --output to get all or nothing.") from error


def _to_folder(chats: list[FullChat], output: str, options: ExportOptions, force: bool) -> None:
    folder = Path(os.path.expanduser(output)).absolute()
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise BridgeError(f"{folder} is a file, and --all needs a folder. Choose another --output.")
    written = skipped = failed = 0
    with progress_bar("Exporting") as report:
        for done, chat in enumerate(chats):
            report(done, len(chats))
            path = api.path_for(chat, f"{folder}/", options)
            if os.path.lexists(path) and not force:
                skipped += 1
                continue
            try:
                api.to_file(chat, path, options, "cli", force=force)
                written += 1
            except BridgeError as error:
                if isinstance(error.__cause__, OSError):
                    raise  # a full disk would fail the rest too
                failed += 1
                note(f"error: {chat.head.id}: {error}")
    if written:
        _warn_if_shared(folder)
    note(f"Exported {counted(written, 'chat')} to {folder}")
    if skipped:
        raise BridgeError(f"Left {counted(skipped, 'existing file')} alone. Replace them with --force.")
    if failed:
        raise BridgeError(f"Could not export {counted(failed, 'chat')}; the reasons are above.")


def _warn_if_shared(folder: Path) -> None:
    if warning := api.sharing_warning(folder):
        note(f"warning: {warning}")
