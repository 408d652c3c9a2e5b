from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from bridge import LibraryConfig, analyze_session
from bridge.base.head import ChatHead
from bridge.cli.analyze import app
from bridge.cursor.context.types import CodeChange, Content, ContextWindow, FullMessage, FullToolCall, TokenCount
from bridge.history.analysis import AnalysisBuilder, FileCount, ToolStats, analyze
from bridge.history.full_chat import open_chats, with_context_windows
from tests.history.export.chats import chat, cursor, project, put, real_chat
from tests.history.profiles import store

__all__ = ["chat", "cursor", "project", "real_chat"]


def test_the_real_chat_s_figures(real_chat):
    analysis = analyze_session(real_chat.id)
    tools, context = analysis.tool_usage, analysis.context_usage
    assert (analysis.prompt_count, analysis.files_changed, tools.calls, tools.failures) == (1, 2, 10, 1)
    assert (tools.by_tool[0].name, tools.by_tool[0].calls, tools.repeated_calls) == ("edit_file_v2", 3, [])
    assert (context.recorded_tokens, context.limit) == (None, 200_000)
    assert [reading.basis for reading in context.timeline] == ["estimated"] * 10 + ["recorded"]
    assert sum(share.tokens for share in context.recorded_window) == context.timeline[-1].tokens == 14_942


def test_tools_are_counted_by_name_and_by_server(chat, home):
    put(home / ".cursor/mcp.json", {"mcpServers": {"db": {}, "idle": {}, "off": {"disabled": True}}})
    chat.prompt("Go")
    chat.tool("mcp-db-query", {"sql": "1"}, {}, additional={"startedAtMs": 100, "completedAtMs": 400})
    chat.tool("mcp-db-explain", {"sql": "1"}, error="No")
    for reason in ("First try", "Once more"):
        chat.tool("run_terminal_cmd", {"command": "make", "explanation": reason}, {})
    chat.shell("ls")
    usage = analyze_session(chat.id).tool_usage
    assert usage.by_server == [ToolStats("db", calls=2, failures=1, recorded_ms=300, estimated_ms=1000)]
    assert usage.unused_servers == ["idle"]
    assert [(call.subject, call.count) for call in usage.repeated_calls] == [("make", 2)]


def test_files_are_sorted_into_unused_found_and_reread(chat, project):
    chat.prompt("See idle.py", files=["idle.py", "read.py", "named.py"])
    chat.say("The fault is in named.py")
    chat.read_file("read.py")
    chat.read_file("found.py")
    chat.tool("read_file", {"target_file": "./found.py"}, {})
    chat.edit_file("own.py", "", "a")
    chat.read_file("own.py")
    chat.tool("read_file", {"target_file": "missing.py"}, error="Not found")
    usage = analyze_session(chat.id).context_usage
    assert usage.unused_attachments == [FileCount(f"{project}/idle.py", 1)]
    assert usage.discovered_files == [FileCount(f"{project}/found.py", 1)]
    assert usage.reread_files == [FileCount(f"{project}/found.py", 2)]


def test_the_estimate_follows_cursor_s_readings_and_falls_at_a_summary(chat):
    chat.prompt("a" * 40, contextWindowStatusAtCreation={"tokensUsed": 5000, "tokenLimit": 9000})
    chat.say("b" * 400)
    chat.add({"capabilityType": 22})
    chat.say("c" * 80)
    usage = analyze_session(chat.id).context_usage
    assert [(r.tokens, r.basis) for r in usage.timeline] == [(5000, "recorded"), (5110, "estimated"), (20, "estimated")]
    assert [reading.message_index for reading in usage.summaries] == [1]


def test_a_workspace_or_everything(cursor):
    chats = [cursor.new_chat(workspace) for workspace in ("/a", "/a", "/b")]
    for each in chats:
        each.turn("Hi", "Hello")
    assert analyze(open_chats()).prompt_count == 3
    timeline = analyze(open_chats(LibraryConfig(workspace="/a"))).context_usage.timeline
    assert [reading.session_id for reading in timeline] == [chats[0].id, chats[1].id]
    assert analyze([]).session_count == 0


def test_a_model_counts_once_a_turn_even_when_only_replies_name_it(home):
    ask = {"role": "user", "content": "Go"}
    reply = {"role": "assistant", "content": "Done", "providerOptions": {"cursor": {"modelName": "gpt-5"}}}
    store(home / ".cursor/chats/0/cli", [ask, reply, reply, ask, reply])
    assert analyze_session("cli").models == {"gpt-5": 2}


def test_the_command_names_each_chat_and_tool_and_marks_a_partial_time(cursor, chat):
    tool = "mcp-company_internal_knowledge_base-search_documents_by_meaning_"
    chat.prompt("Go")
    chat.tool(f"{tool}one", {}, {})
    chat.tool(f"{tool}two", {}, {}, additional={"startedAtMs": 100, "completedAtMs": 400})
    chat.tool(f"{tool}two", {}, {})
    cursor.new_chat("/b", "Another chat").turn("Hi", "Hello")
    assert [row.untimed_calls for row in analyze_session(chat.id).tool_usage.by_tool] == [1, 0]
    said = CliRunner(env={"COLUMNS": "140"}).invoke(app).output
    for expected in ("meaning_one", "meaning_two", "partial: 1 of 2 calls", "Fix login", "Another chat"):
        assert expected in said


def window(used, limit):
    return {"contextWindowStatusAtCreation": {"tokensUsed": used, "tokenLimit": limit}}


def run_command(*words):
    return CliRunner(env={"COLUMNS": "140"}).invoke(app, words).output


def test_a_peak_comes_with_the_limit_that_applied_to_it(cursor, chat, project):
    chat.prompt("Go", **window(9000, 1_000_000))
    chat.prompt("Again", **window(125_000, 128_000))
    chat.prompt("Once more", **window(500, 200_000))
    cursor.new_chat(str(project)).prompt("Roomy", **window(100, 2_000_000))
    for analysis in (analyze_session(chat.id), analyze(open_chats())):
        assert analysis.context_usage.limit == 128_000
    for words in ([chat.id], []):
        assert "peak 125,000 tokens (recorded), limit 128,000" in run_command(*words)


def test_a_project_s_peak_outlasts_a_summary(cursor, chat, project):
    chat.prompt("Go", **window(185_000, 200_000))
    chat.say("a" * 80)
    chat.add({"capabilityType": 22})
    chat.prompt("Again", **window(30_000, 200_000))
    cursor.new_chat(str(project)).prompt("No name", **window(120_000, 128_000))
    said = run_command()
    assert "peak 185,021 tokens (estimated), limit 200,000" in said
    assert "No name" in said and "120,000 of 128,000" in said


def test_a_project_counts_its_subagents_even_one_that_names_no_workspace(cursor, chat, project):
    chat.prompt("Go")
    child = chat.subagent("Help", "Edit it")
    child.edit_file("a.py", "1\n", "2\n")
    grandchild = cursor.new_chat(None, "Deeper", parent=child)
    grandchild.prompt("Run it")
    grandchild.shell("make")
    cursor.new_chat("/elsewhere").subagent("Other", "Work").shell("ls")
    analysis = analyze(open_chats(LibraryConfig(workspace=str(project))))
    assert (analysis.tool_usage.calls, analysis.files_changed, analysis.lines_added) == (3, 1, 1)
    assert "1 chat and 2 subagents" in run_command("--workspace", str(project))


def test_a_total_of_tokens_says_how_much_it_leaves_out(cursor, chat):
    chat.prompt("Go")
    chat.say("Done", tokenCount={"inputTokens": 70, "outputTokens": 7})
    assert "70 in, 7 out, recorded" in run_command()
    chat.turn("Again", "Done")
    assert "70 in, 7 out, partial: 1 of 2 turns" in run_command()
    cursor.new_chat("/b").turn("Hi", "Hello")
    assert "70 in, 7 out, partial: 1 of 2 chats" in run_command()


COUNTS = st.integers(0, 300_000)
CALLS = st.builds(
    FullToolCall,
    id=st.just("call"),
    tool=st.sampled_from(["read", "run"]),
    kind=st.just("other"),
    status=st.sampled_from(["completed", "error"]),
    duration=st.none() | COUNTS,
)
CHANGES = st.builds(
    CodeChange,
    file=st.sampled_from(["a", "b"]),
    type=st.sampled_from(["create", "edit", "delete"]),
    accepted=st.booleans(),
    lines_added=COUNTS,
    lines_removed=COUNTS,
)
MESSAGES = st.builds(
    FullMessage,
    id=st.just("message"),
    type=st.sampled_from(["user", "assistant"]),
    timestamp=st.none(),
    content=st.builds(Content, st.text("a", max_size=20)),
    tool_calls=st.lists(CALLS, max_size=2),
    code_changes=st.lists(CHANGES, max_size=2),
    token_count=st.none() | st.builds(TokenCount, COUNTS, COUNTS),
    context_window=st.none()
    | st.builds(ContextWindow, COUNTS, st.sampled_from([None, 128_000, 10**6]), st.just("recorded")),
    summarized=st.booleans(),
)


def add_up(chats):
    builder = AnalysisBuilder()
    for head, messages in chats:
        builder.add_chat(head, messages)
    return builder.result()


def totals_of(analysis):
    tools, context = analysis.tool_usage, analysis.context_usage
    tokens, coverage = context.recorded_tokens or TokenCount(0, 0), context.token_coverage
    return (
        *(analysis.session_count, analysis.subagent_count, analysis.message_count, analysis.prompt_count),
        *(analysis.files_changed, analysis.lines_added, analysis.lines_removed, tokens.input, tokens.output),
        *(coverage.chats, coverage.recorded_chats, coverage.turns, coverage.recorded_turns),
        *(tools.calls, tools.failures, sum(row.recorded_ms or 0 for row in tools.by_tool)),
        *(len(context.summaries), sum(share.tokens for share in context.estimated_conversation)),
    )


@settings(max_examples=40)
@given(st.lists(st.tuples(st.booleans(), st.lists(MESSAGES, max_size=4)), min_size=1, max_size=3))
def test_every_total_equals_its_parts_and_every_peak_is_at_least_each_part_s(drawn):
    chats = [
        (ChatHead(str(at), workspace=f"/{at}", is_subagent=is_subagent), list(with_context_windows(messages, [], None)))
        for at, (is_subagent, messages) in enumerate(drawn)
    ]
    whole, parts = add_up(chats), [add_up([each]) for each in chats]
    assert totals_of(whole) == tuple(map(sum, zip(*map(totals_of, parts), strict=True)))
    assert whole.tool_usage.calls == sum(len(message.tool_calls) for _, messages in chats for message in messages)
    for analysis, covered in [(whole, chats), *((part, [each]) for part, each in zip(parts, chats, strict=True))]:
        readings = [message.context_window for _, messages in covered for message in messages]
        windows = {(reading.used, reading.limit) for reading in readings if reading}
        peak = analysis.context_usage.peak
        assert bool(peak) == bool(windows)
        assert all(peak.tokens >= used for used, _ in windows)
        assert not peak or (peak.tokens, analysis.context_usage.limit) in windows
