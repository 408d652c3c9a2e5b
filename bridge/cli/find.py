"""`cursor-bridge find`."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from typing import Annotated, Any

import typer

from bridge.cli import options, output
from bridge.history.export.text import one_line, place_name, printable
from bridge.history.find.api import FindMatch, FindResult, find_chats
from bridge.history.sessions import Period
from bridge.history.types import LibraryConfig

app = typer.Typer(add_completion=False)

_LABELS = {
    "prompt": "you",
    "prose": "agent",
    "change": "changed",
    "file": "file",
    "command": "ran",
    "title": "title",
    "code": "wrote",
    "project": "project",
}
_LIKE_AN_OPTION = 0.8  # difflib's ratio


# A remembered command has options of its own, as in `find git push --force`.
@app.command(context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})
def find(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORD...", help="In any order. Quotes make a phrase. With --file, none is needed."),
    ] = None,
    workspace: options.Workspace = None,
    since: options.Since = None,
    until: options.Until = None,
    file: options.File = None,
    limit: options.Limit = 10,
    offset: options.Offset = 0,
    include_hidden: options.Hidden = False,
    data_path: options.DataPath = None,
    as_json: options.Json = False,
) -> None:
    """Find the chat that you half remember, by its words."""
    words = words or []
    _check_words(ctx, words, file)
    output.report_warnings()
    config = LibraryConfig(data_path, workspace, limit, offset, include_hidden=include_hidden)
    with output.progress_bar("Indexing chats") as progress:
        look = partial(find_chats, period=Period.parse(since, until), file=file, progress=progress)
        # The shell takes a phrase's quotes away, and a script quotes words that are no phrase.
        plain, quoted = " ".join(words), " ".join(map(_requoted, words))
        results = look(quoted, config)
        if quoted != plain:
            first_page = look(quoted, replace(config, offset=0)) if offset and not results else results
            if not _has_every_word(first_page):
                results = look(plain, config)
                if _has_every_word(results):
                    output.note("No chat has that phrase. These have its words.")
    if not results:
        output.note(_no_matches_message(plain, config))
    elif results[0].is_nearest:
        output.note("No chat has every word. These are the nearest.")
    if as_json:
        output.write_json_array(map(_find_result_json, results))
    elif results:
        print_results = _print_found_highlighted if output.is_terminal() else _print_found_lines
        print_results(results)


def _check_words(ctx: typer.Context, words: Sequence[str], file: str | None) -> None:
    """Print the help for a lone -h. Fail if there is nothing to look for, or a word looks like a misspelt option."""
    if list(words) == ["-h"]:
        print(ctx.get_help())
        raise typer.Exit
    if not words and file is None:
        ctx.fail("Give some words that you remember, or --file.")
    known = [name for parameter in ctx.command.params for name in parameter.opts if name.startswith("--")]
    for word in words:
        name = word.partition("=")[0]
        if name.startswith("--") and name not in known and (like := get_close_matches(name, known, 1, _LIKE_AN_OPTION)):
            ctx.fail(f"No such option: {name}. Did you mean {like[0]}? To look for the word, leave its hyphens out.")


def _requoted(word: str) -> str:
    return f'"{word}"' if len(word.split()) > 1 and '"' not in word else word


def _has_every_word(results: Sequence[FindResult]) -> bool:
    return bool(results) and not results[0].is_nearest


def _no_matches_message(query: str, config: LibraryConfig) -> str:
    if config.offset:
        return f"No matches past --offset {config.offset}."
    where = f" in {config.workspace}" if config.workspace else ""  # which shows how a misspelt name was taken
    if not query.strip():
        return f"No matches{where}."
    if not any(map(str.isalnum, query)):
        return f"No matches{where}. For signs and punctuation, use `cursor-bridge search`."
    return f"No matches{where}. Output and thinking were not searched: use `cursor-bridge search --deep`."


def _find_result_json(result: FindResult) -> dict[str, Any]:
    matches = [
        {
            "kind": match.kind,
            "text": match.text,
            "highlights": match.highlights,
            "messageIndex": match.message_index,
            "sessionId": match.session_id,
        }
        for match in result.matches
    ]
    session = output.session_json(result.session)
    return {
        "session": session,
        "score": result.score,
        "matches": matches,
        "missing": result.missing,
        "isNearest": result.is_nearest,
    }


def _match_label(match: FindMatch, result: FindResult) -> str:
    """Return where `show` has the match: its message's number and kind, or its subagent."""
    number = "" if match.message_index is None else f"#{match.message_index} "
    is_own = match.session_id == result.session.id
    return f"{number}{_LABELS[match.kind]}" if is_own else f"subagent {one_line(output.short_id(match.session_id))}"


def _print_found_lines(results: Sequence[FindResult]) -> None:
    """Print one line a chat: the fields of `list`, then its excerpts."""
    for result in results:
        session = result.session
        title = f"{session.title} (deleted)" if session.is_deleted else session.title
        if session.agent:
            title += f" ({session.agent})"
        cells = [session.id, output.local_time(session.metadata.last_modified), session.workspace or "", title]
        cells += (match.text for match in result.matches if match.kind != "title" or match.text != session.title)
        print("\t".join(one_line(cell, 4096) for cell in cells))


def _print_found_highlighted(results: Sequence[FindResult]) -> None:
    """Print the ranked chats for a terminal, with the matching words highlighted."""
    from rich.text import Text

    def marked(match: FindMatch, style: str = "") -> Text:
        text, done = Text(style=style), 0
        for start, end in match.highlights:
            text.append(printable(match.text[done:start])).append(printable(match.text[start:end]), output.HIGHLIGHT)
            done = end
        return text.append(printable(match.text[done:]))

    console = output.console()
    for position, result in enumerate(results):
        session = result.session
        titles = [match for match in result.matches if match.text == session.title and match.session_id == session.id]
        heading = Text.assemble(
            (one_line(output.short_id(session.id)) + "  ", "yellow"),
            marked(titles[0], "bold") if titles else (one_line(session.title), "bold"),
            (f"  {one_line(place_name(session.project, session.branch))}" if session.project else "", "cyan"),
            (f"  {output.local_time(session.metadata.last_modified)}", "dim"),
            (f"  {one_line(session.agent)}" if session.agent else "", "dim"),
            ("  deleted" if session.is_deleted else "", "dim"),
            (f"  without {one_line(', '.join(result.missing))}" if result.missing else "", "red"),
        )
        console.print(Text("\n" * bool(position)) + heading)
        for match in result.matches:
            if match not in titles:
                label = f"  {_match_label(match, result):<12}  "
                for number, line in enumerate(marked(match).wrap(console, max(console.width - len(label), 20))):
                    line.rstrip()
                    console.print(Text.assemble((" " * len(label) if number else label, "green"), line))
