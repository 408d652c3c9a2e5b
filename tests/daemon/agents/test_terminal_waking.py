"""A terminal chat whose agent goes on, with no prompt, after its turn was stopped or has failed."""

import pytest

from tests.daemon.agents.test_terminal_turns import play


@pytest.mark.parametrize(
    ("script", "phase"),
    [
        ("prompt P PC error 60 PCW PCCA completed", "finished"),
        ("prompt P PC aborted error 60 completed 1 PCA", "finished"),
        ("prompt P PC aborted 60 PCC error", "failed"),
        ("prompt P PC aborted 60 PCA", "stopped"),  # half an answer, saved late
        ("prompt P PC aborted 1 PCA 60 completed", "stopped"),  # a follow-up that the store has yet to show
        ("prompt P PC aborted 60 PCA prompt error 1 PCAP", "failed"),
    ],
)
def test_a_later_ending_replaces_a_stop_or_a_failure(script, phase):
    assert play(script).turn.phase == phase
