import pytest

from bridge.cli.setup.finishing import describe_wait


@pytest.mark.parametrize(
    ("minutes", "words"),
    [(720, "up to 12 hours after"), (55, "up to 55 minutes after"), (61, "1 hour and 1 minute after"), (0, "No hook")],
)
def test_a_hooks_wait_is_told_in_hours_and_minutes(minutes, words):
    assert words in describe_wait(minutes)
