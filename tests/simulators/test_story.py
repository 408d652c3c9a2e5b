from datetime import UTC, datetime

import bridge
from tests.simulators.story import write_history


def test_the_library_finds_every_kind_of_thing_in_the_invented_history(tmp_path):
    write_history(tmp_path)
    sessions = bridge.list_sessions(bridge.LibraryConfig(data_path=tmp_path)).data
    messages = [message for session in sessions for message in session.messages]
    calls = [call for message in messages for call in message.tool_calls]
    assert (len(sessions), len({session.workspace for session in sessions})) == (8, 3)
    assert sessions[0].name == "Fix the double charge at checkout"
    assert {call.name for call in calls} >= {"edit_file_v2", "mcp-postgres-query", "task_v2"}
    assert {call.status for call in calls} == {"completed", "error"}
    assert any(message.thinking for message in messages)
    assert all(not m.metadata.corrupted and m.timestamp < datetime.now(UTC) for m in messages)
