"""`cursor-bridge backup`."""

from typing import Annotated

import typer

from bridge.cli import options, output
from bridge.errors import BridgeError, InvalidConfigError
from bridge.history.backup.api import BackupReport, ForgottenChat, back_up, forget_chat, include_chat
from bridge.history.export.text import counted, printable
from bridge.history.types import LibraryConfig

app = typer.Typer(add_completion=False)

_MAX_NAMED = 10


@app.command()
def backup(
    forget: Annotated[
        str | None,
        typer.Option(
            metavar="ID",
            help="Erase this chat from the backup, and leave it out from now on.",
            autocompletion=options.complete_id,
        ),
    ] = None,
    include: Annotated[str | None, typer.Option(metavar="ID", help="Back up a forgotten chat again.")] = None,
    data_path: options.DataPath = None,
) -> None:
    """Keep a copy of your chats, so that the other commands still have those that Cursor loses."""
    output.report_warnings()
    config = LibraryConfig(data_path)
    if forget is not None:
        if include is not None:
            raise InvalidConfigError("--include", include, "left out when --forget is given")
        print(printable(_describe_forgotten(forget_chat(forget, config))))
        return
    if include is not None:
        include_chat(include, config)
    with output.progress_bar("Backing up") as progress:
        report = back_up(config, progress)
    print(printable(_describe_backup(report)))
    if report.fuller:
        more = f" and {len(report.fuller) - _MAX_NAMED} more" if len(report.fuller) > _MAX_NAMED else ""
        output.note(
            f"warning: Cursor has lost part of {counted(len(report.fuller), 'chat')}, and the backup keeps the fuller "
            f"copy: {', '.join(report.fuller[:_MAX_NAMED])}{more}."
        )
    if report.failures:
        more = f" That is the first of {len(report.failures)} failures." if len(report.failures) > 1 else ""
        raise BridgeError(f"Not all of Cursor's chats were backed up. {report.failures[0]}{more}")


def _describe_backup(report: BackupReport) -> str:
    done = "Nothing new."
    if report.new or report.changed:
        done = (
            f"Backed up {counted(report.new + report.changed, 'chat')}: {report.new:,} new, {report.changed:,} changed."
        )
    held = f"{output.home_relative(str(report.path))} holds {counted(report.total, 'chat')}"
    held += f" in {report.path.stat().st_size / 1e6:,.1f} MB"
    if report.deleted:
        held += f", of which Cursor has lost {report.deleted:,}"
    left_out = f" Left out: {counted(report.forgotten, 'forgotten chat')}." if report.forgotten else ""
    return f"{done}\n{held}.{left_out}"


def _describe_forgotten(chat: ForgottenChat) -> str:
    subagents = f" and its {counted(chat.subagents, 'subagent')}" if chat.subagents else ""
    text = f"Erased chat {chat.id}{subagents} from the backup and the search indexes. Later backups leave it out."
    if chat.is_in_cursor:
        text += "\nCursor still has it, its transcript or a subagent of it, which is read until you delete it there."
    return text
