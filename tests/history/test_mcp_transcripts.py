"""The MCP tools, on a transcript that records no project."""

import os
from functools import partial

from bridge.cli.mcp import ConfiguredPrivacy
from bridge.cursor.layouts.transcripts import slug
from bridge.history.mcp import HistoryTools
from tests.history.export.chats import project
from tests.history.profiles import prompt_line, transcript

__all__ = ["project"]


def test_an_agent_can_find_each_chat_that_it_can_list(cursor, home, project):
    os.utime(transcript(home, "t1", prompt_line("Add up the prices"), slug(str(project))), (1e9, 1e9))
    tools = HistoryTools(str(project), False, partial(ConfiguredPrivacy, None, None))
    for result in (tools.list_chats(), tools.find_chats("prices")):
        assert [found["id"] for found in result["chats"]] == ["t1"]
