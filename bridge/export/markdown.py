"""The Markdown export. Prose stays Markdown; names, paths and output are quoted so that they stay text."""

import re
from collections.abc import Iterable, Iterator

from bridge.cursor.context.types import Call, CodeChange, Context, File, FullMessage
from bridge.export import text
from bridge.export.document import Header
from bridge.export.reconstruction import Reconstruction

_BACKTICKS = re.compile(r"`+")
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~]|(?<![^\W_])_|_(?![^\W_])")
_FENCE = re.compile(r"^ {0,3}(`{3,}|~{3,})(.*)$", re.MULTILINE)
_TODAY = "from today's disk"


def render(chat: Reconstruction) -> Iterator[str]:
    header = chat.header
    yield _joined(_opening(header))
    for message in chat.messages():
        yield _joined(_message(message, header.environment.workspace))
    yield _joined(_summary(header)).removesuffix("\n")


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join([*blocks, ""])


def _opening(header: Header) -> Iterator[str]:
    session, workspace = header.session, header.environment.workspace
    yield f"# {_plain(session.name or 'Untitled chat')}"
    yield _facts(
        ("Chat", _code(session.id)),
        ("Created", text.when(session.created_at)),
        ("Last updated", text.when(session.last_updated_at)),
        ("Model", _plain(", ".join(map(text.model_name, session.models))) or text.NOT_RECORDED),
        ("Messages", text.number(session.message_count)),
        ("Tokens", text.number(session.total_tokens)),
        ("Subagent of", _code(session.parent_id or "")),
        ("Subagents", ", ".join(map(_code, session.subagent_ids))),
        ("Left out", ", ".join(header.omitted)),
        ("Secrets", "redacted" if header.redacted else "not redacted"),
        ("Exported", f"{text.when(header.exported_at)} by {header.exported_by}"),
    )
    yield "## Environment"
    yield _facts(
        ("Workspace", _code(workspace or "") or text.NOT_RECORDED),
        ("Cursor, at export", _plain(header.environment.cursor_version or "unknown")),
        ("System, at export", _plain(header.environment.os)),
    )
    if header.mcp_configuration.servers:
        yield "## MCP servers"
        yield "\n".join(
            f"- **{_plain(server.name)}**"
            + _aside("disabled" if server.enabled is False else None, _TODAY if server.source == "disk" else None)
            + (f": {', '.join(map(_code, server.tools))}" if server.tools else "")
            for server in header.mcp_configuration.servers
        )
    if header.cursor_rules:
        yield "## Rules"
    for rule in header.cursor_rules:
        aside = _aside(rule.note or (_TODAY if rule.source == "disk" else None))
        yield f"### {_code(text.relative(rule.path, workspace))}{aside}"
        if rule.content:
            yield _fenced(rule.content, "markdown")
    if from_disk := [file for file in header.context.files if file.source == "disk"]:
        yield "## Attached files"
        for file in from_disk:
            yield from _file(file, workspace)
    yield "## Conversation"


def _message(message: FullMessage, workspace: str | None) -> Iterator[str]:
    about = ["User" if message.type == "user" else "Assistant"]
    if message.model and message.type == "assistant":
        about.append(_plain(text.model_name(message.model)))
    if message.timestamp:
        about.append(text.when(message.timestamp))
    yield f"### {' · '.join(about)}"
    if message.corrupted:
        yield "*This message is damaged in Cursor's database.*"
    for thought in message.thinking:
        yield f"**Thinking**{_aside(text.duration(thought.duration) if thought.duration else None)}"
        yield _quoted(thought.text)
    if message.content.text:
        yield _prose(message.content.text)
    if message.error:
        yield f"**Request failed:** {_plain(message.error)}"
    if message.context:
        yield from _context(message.context, workspace)
        if message.context.rules:
            yield f"**Rules** {', '.join(_code(text.relative(rule, workspace)) for rule in message.context.rules)}"
    changes = list(message.code_changes)
    for call in message.tool_calls:
        yield from _call(call, workspace)
        while changes and changes[0].tool_call_id == call.id:
            yield from _change(changes.pop(0), workspace)
    for change in changes:
        yield from _change(change, workspace)
    if message.checkpoint_id:
        yield f"*Checkpoint* {_code(message.checkpoint_id)}"
    if message.token_count:
        yield f"*Tokens: {message.token_count.input:,} in, {message.token_count.output:,} out*"
    if message.summarized:
        yield "*Cursor summarised the chat here.*"


def _context(context: Context, workspace: str | None) -> Iterator[str]:
    for file in context.files:
        yield from _file(file, workspace)
    for folder in context.folders:
        yield f"**Folder** {_code(text.relative(folder.path, workspace))}"
    for image in context.images:
        yield f"**Image** {_code(image.path or '')}".rstrip()
    for label, links in (("Link", context.web_links), ("Docs", context.docs)):
        for link in links:
            yield f"**{label}** {_code(link.url or '')} {_plain(link.title or '')}".rstrip()
    for commit in context.git_commits:
        yield f"**Commit** {_code(commit.sha or '')} {_plain(commit.message or '')}".rstrip()
        if commit.diff:
            yield _fenced(commit.diff, "diff")
    for request in context.pull_requests:
        yield f"**Pull request** {request.number or ''} {_plain(request.title or '')} {_code(request.url or '')}"
        if request.body:
            yield _fenced(request.body)
    for label, excerpts in (("Terminal", context.terminal_selections), ("Quote", context.quotes)):
        for excerpt in excerpts:
            yield f"**{label}** {_plain(excerpt.title or '')}".rstrip()
            yield _fenced(excerpt.text)


def _file(file: File, workspace: str | None) -> Iterator[str]:
    aside = _aside(file.note or (_TODAY if file.source == "disk" else None))
    yield f"**File** {_code(text.file_label(file, workspace))}{aside}"
    if file.content:
        yield _fenced(file.content)


def _call(call: Call, workspace: str | None) -> Iterator[str]:
    aside = _aside(call.status, text.time_taken(call.duration, call.estimated_duration))
    yield f"**Tool** {_code(call.tool)} {_code(text.relative(call.subject, workspace))}".rstrip() + aside
    if call.text:
        yield _quoted(call.text)
    elif call.input:
        yield _fenced(text.pretty(call.input), "json")
    if call.output:
        yield _fenced(call.output)
    if call.error:
        yield _fenced(call.error)
    if call.subagent_id:
        yield f"Subagent's chat: {_code(call.subagent_id)}"


def _change(change: CodeChange, workspace: str | None) -> Iterator[str]:
    lines = None if change.diff is None else f"+{change.lines_added} −{change.lines_removed}"
    aside = _aside(lines, "rejected" if change.accepted is False else None, change.note)
    yield f"**{change.type.title()}** {_code(text.relative(change.file, workspace))}{aside}"
    if change.diff:
        yield _fenced(change.diff, "diff")


def _summary(header: Header) -> Iterator[str]:
    summary = header.summary
    rows = {
        "Files created": summary.files_created,
        "Files modified": summary.files_modified,
        "Files deleted": summary.files_deleted,
        "Lines added": summary.total_lines_added,
        "Lines removed": summary.total_lines_removed,
        "Tool calls": summary.tool_calls_count,
        "Web searches": summary.web_searches_count,
        "Tokens": header.session.total_tokens,
    }
    yield "## Summary"
    yield "| | Count |\n|---|--:|\n" + "\n".join(f"| {name} | {text.number(count)} |" for name, count in rows.items())


def _facts(*facts: tuple[str, str]) -> str:
    return "\n".join(f"- **{name}:** {value}" for name, value in facts if value)


def _aside(*notes: str | None) -> str:
    return f" ({', '.join(filter(None, notes))})" if any(notes) else ""


def _plain(value: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", text.one_line(value, 1000))


def _ticks(value: str, least: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(value))) if "`" in value else 0
    return "`" * max(least, longest + 1)


def _code(value: str) -> str:
    value = text.one_line(value, 1000)
    ticks, pad = _ticks(value, 1), " " if "`" in value else ""
    return f"{ticks}{pad}{value}{pad}{ticks}" if value else ""


def _fenced(value: str, language: str = "") -> str:
    value = text.printable(value).removesuffix("\n")  # first, or dropping an escape could join two runs of backticks
    ticks = _ticks(value, 3)
    return f"{ticks}{language}\n{value}\n{ticks}"


def _quoted(value: str) -> str:
    return "> " + _prose(value).replace("\n", "\n> ")


def _prose(value: str) -> str:
    """A reply that was cut off inside a code block must not swallow the rest of the export."""
    value = text.printable(value).rstrip()
    opened = ""
    if "```" in value or "~~~" in value:
        for fence, rest in _FENCE.findall(value):
            if not opened and not (fence[0] == "`" and "`" in rest):
                opened = fence
            elif opened and fence.startswith(opened) and not rest.strip():
                opened = ""
    return f"{value}\n{opened}" if opened else value
