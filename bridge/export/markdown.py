"""The Markdown export. Everything that comes from the chat goes through `markdown_text`, so that it stays text."""

from collections.abc import Iterable, Iterator

from bridge.cursor.context.types import Call, CodeChange, Context, File
from bridge.export import text
from bridge.export.document import Header
from bridge.export.markdown_text import code, fenced, plain, prose, quoted
from bridge.export.reconstruction import Reconstruction
from bridge.export.steps import steps
from bridge.history.full_chat import OrderedMessage

_TODAY = "from today's disk"


def render(chat: Reconstruction) -> Iterator[str]:
    header = chat.header
    yield _joined(_opening(header))
    section = ["## Conversation"]
    for message in chat.messages():
        if blocks := list(_message(message, header.environment.workspace)):
            yield _joined([*section, _heading(message), *blocks])
            section = []
    yield _joined(_summary(header)).removesuffix("\n")


def _joined(blocks: Iterable[str]) -> str:
    return "\n\n".join([*blocks, ""])


def _opening(header: Header) -> Iterator[str]:
    session, workspace = header.session, header.environment.workspace
    yield f"# {plain(session.name or '') or 'Untitled chat'}"
    yield _facts(
        ("Chat", code(session.id)),
        ("Created", text.when(session.created_at)),
        ("Last updated", text.when(session.last_updated_at)),
        ("Model", plain(", ".join(map(text.model_name, session.models))) or text.NOT_RECORDED),
        ("Messages", text.number(session.message_count)),
        ("Tokens", text.number(session.total_tokens)),
        ("Subagent of", code(session.parent_id or "")),
        ("Subagents", ", ".join(map(code, session.subagent_ids))),
        ("Left out", ", ".join(header.omitted)),
        ("Secrets", "redacted" if header.redacted else "not redacted"),
        ("Anonymised", "home folders and user names were replaced" if header.anonymized else ""),
        ("Exported", f"{text.when(header.exported_at)} by {header.exported_by}"),
    )
    yield "## Environment"
    yield _facts(
        ("Workspace", code(workspace or "") or text.NOT_RECORDED),
        ("Worktree of", code(header.environment.repository or "")),
        ("Branch", code(header.environment.branch or "")),
        ("Cursor, at export", plain(header.environment.cursor_version or "unknown")),
        ("System, at export", plain(header.environment.os)),
    )
    if header.mcp_configuration.servers:
        yield "## MCP servers"
        yield "\n".join(
            f"- **{plain(server.name)}**"
            + _aside("disabled" if server.enabled is False else None, _TODAY if server.source == "disk" else None)
            + (f": {', '.join(map(code, server.tools))}" if server.tools else "")
            for server in header.mcp_configuration.servers
        )
    if header.cursor_rules:
        yield "## Rules"
    for rule in header.cursor_rules:
        aside = _aside(rule.note or (_TODAY if rule.source == "disk" else None))
        yield f"**Rule** {code(text.relative(rule.path, workspace))}{aside}"
        if rule.content:
            yield fenced(rule.content, "markdown")
    if from_disk := [file for file in header.context.files if file.source == "disk"]:
        yield "## Attached files"
        for file in from_disk:
            yield from _file(file, workspace)


def _heading(message: OrderedMessage) -> str:
    about = ["User" if message.type == "user" else "Assistant"]
    if message.model and message.type == "assistant":
        about.append(plain(text.model_name(message.model)))
    if message.timestamp:
        about.append(text.when(message.timestamp))
    return f"### {' · '.join(about)}"


def _message(message: OrderedMessage, workspace: str | None) -> Iterator[str]:
    if message.corrupted:
        yield "*This message is damaged in Cursor's database.*"
    for step in steps(message):
        if step.thought:
            yield f"**Thinking**{_aside(text.duration(step.thought.duration) if step.thought.duration else None)}"
            yield quoted(step.thought.text, workspace)
        elif step.kind == "text":
            yield from _text(message, workspace)
        elif step.call:
            yield from _call(step.call, any(change.diff for change in step.changes), workspace)
        for change in step.changes:
            yield from _change(change, workspace)
    if message.context:
        yield from _context(message.context, workspace)
        if message.context.rules:
            yield f"**Rules** {', '.join(code(text.relative(rule, workspace)) for rule in message.context.rules)}"
    if message.checkpoint_id:
        yield f"*Checkpoint* {code(message.checkpoint_id)}"
    if message.token_count:
        yield f"*Tokens: {message.token_count.input:,} in, {message.token_count.output:,} out*"
    if message.summarized:
        yield "*Cursor summarised the chat here.*"


def _text(message: OrderedMessage, workspace: str | None) -> Iterator[str]:
    if message.content.text is None:
        yield "*The text was left out.*"
    elif written := prose(message.content.text, workspace):
        yield written
    if message.error:
        yield f"**Request failed:** {plain(message.error)}"


def _context(context: Context, workspace: str | None) -> Iterator[str]:
    for file in context.files:
        yield from _file(file, workspace)
    for folder in context.folders:
        yield f"**Folder** {code(text.relative(folder.path, workspace))}"
    for image in context.images:
        yield f"**Image** {code(image.path or '')}".rstrip()
    for label, links in (("Link", context.web_links), ("Docs", context.docs)):
        for link in links:
            yield f"**{label}** {code(link.url or '')} {plain(link.title or '')}".rstrip()
    for commit in context.git_commits:
        yield f"**Commit** {code(commit.sha or '')} {plain(commit.message or '')}".rstrip()
        if commit.diff:
            yield fenced(commit.diff, "diff")
    for request in context.pull_requests:
        yield f"**Pull request** {request.number or ''} {plain(request.title or '')} {code(request.url or '')}"
        if request.body:
            yield fenced(request.body)
    for label, excerpts in (("Terminal", context.terminal_selections), ("Quote", context.quotes)):
        for excerpt in excerpts:
            yield f"**{label}** {plain(excerpt.title or '')}".rstrip()
            yield fenced(excerpt.text)


def _file(file: File, workspace: str | None) -> Iterator[str]:
    aside = _aside(file.note or (_TODAY if file.source == "disk" else None))
    yield f"**File** {code(text.file_label(file, workspace))}{aside}"
    if file.content:
        yield fenced(file.content)


def _call(call: Call, has_diff: bool, workspace: str | None) -> Iterator[str]:
    aside = _aside(call.status, text.time_taken(call.duration, call.estimated_duration))
    yield f"**Tool** {code(call.tool)} {code(text.relative(call.subject, workspace))}".rstrip() + aside
    if call.text:
        yield quoted(call.text, workspace)
    elif call.input and not has_diff:
        yield fenced(text.pretty(call.input), "json")
    if output := text.telling_output(call.output, is_told=has_diff or bool(call.text)):
        yield fenced(output)
    if call.error:
        yield fenced(call.error)
    if call.subagent_id:
        yield f"Subagent's chat: {code(call.subagent_id)}"


def _change(change: CodeChange, workspace: str | None) -> Iterator[str]:
    lines = None if change.diff is None else f"+{change.lines_added} −{change.lines_removed}"
    aside = _aside(lines, "rejected" if change.accepted is False else None, change.note)
    yield f"**{change.type.title()}** {code(text.relative(change.file, workspace))}{aside}"
    if change.diff:
        yield fenced(change.diff, "diff")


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
    yield "| Total | Count |\n|---|--:|\n" + "\n".join(
        f"| {name} | {text.number(count)} |" for name, count in rows.items()
    )


def _facts(*facts: tuple[str, str]) -> str:
    return "\n".join(f"- **{name}:** {value}" for name, value in facts if value)


def _aside(*notes: str | None) -> str:
    return f" ({', '.join(filter(None, notes))})" if any(notes) else ""
