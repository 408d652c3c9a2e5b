"""How a command's output is shown: that of /run, and an agent's own failure."""

import pytest

from bridge.base.model import Ask, Bubble, ToolUse
from bridge.daemon.mirror.bubbles import list_passages
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, length
from bridge.daemon.project.privacy import FileRule
from bridge.daemon.project.run_output import output_post, screen_command, write_failure_prompt
from bridge.daemon.settings import CursorSettings
from tests.daemon.discord.using import TOKEN


def passages(verbosity, status="error", **fields):
    bubble = Bubble("b", "assistant", tools=(ToolUse("c", "Shell", "shell", status, "make test", **fields),))
    return [each.text for each in list_passages(bubble, verbosity, False)]


def test_an_agents_failed_command_shows_its_last_lines_by_default():
    output = "".join(f"line {number}\n" for number in range(50)) + f"\x1b[31m{TOKEN}\x1b[0m\n[exit code 2]"
    ending = "line 46\nline 47\nline 48\nline 49\n[REDACTED]\n[exit code 2]"
    assert passages("normal", result=output) == [f"-# Run `make test` (failed)\n```\n{ending}\n```"]
    assert passages("final", result=output) == passages("normal", "completed", result=output) == []


def test_a_rejected_command_and_one_that_failed_in_silence_show_nothing():
    assert passages("normal", error="Refused", ask=Ask("approval", "make test", False, was_rejected=True)) == []
    assert passages("normal", result="[exit code 1]") == passages("normal") == []


def test_output_reads_as_a_terminal_left_it_and_needs_no_file_when_short():
    post = output_post("Done", "10%\r100%\r\n\x1b[32mok\x1b[0m\0\n")
    assert (post.text, post.file) == ("Done\n```\n100%\nok\n```", None)


@pytest.mark.parametrize("line", ["🧺" * 3000, "`" * 3000, "short"])
def test_long_output_fits_a_message_and_the_agent_gets_more_of_it_than_that_shows(line):
    post = output_post("<@1> " + "x" * 400, f"first {TOKEN}\n" + f"{line}\n" * 2 + "\n" * 30 + f"{line} end")
    assert length(post.text) <= MESSAGE_LIMIT and "end\n```" in post.text and "first" not in post.text
    assert "first [REDACTED]" in post.file
    if line == "short":
        assert "first [REDACTED]" in write_failure_prompt(post) and "<@1>" not in write_failure_prompt(post)


def test_a_command_is_screened_as_an_agents_is(home):
    rule = FileRule(CursorSettings(), str(home))
    assert screen_command(rule, "cat .env", "").output is None
    assert screen_command(rule, "grep -rn COLOUR .", "./.env:1:COLOUR=teal").output is None
    assert "teal" not in screen_command(rule, "echo COLOUR=teal > .env", "").command
    assert screen_command(rule, "ls -a", ".env\n").output == ".env\n"
