from typer.testing import CliRunner

from bridge import LibraryConfig, analyze_session
from bridge.cli.analyze import app
from bridge.history.analysis import FileCount, ToolStats, analyze
from bridge.history.full_chat import open_chats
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
