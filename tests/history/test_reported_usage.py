"""What an analysis says of the context and the cost that agents reported."""

from typer.testing import CliRunner

from bridge.base.usage import Usage
from bridge.cli.analyze import app
from bridge.history.analysis import ReportedUsage
from tests.history.export.chats import cursor, real_chat

__all__ = ["cursor", "real_chat"]


def test_costs_add_up_by_currency_and_say_how_many_chats_they_cover():
    reported = ReportedUsage()
    for usage in (Usage(41, cost=1, currency="USD"), Usage(cost=0.5, currency="USD"), Usage(cost=2, currency="EUR")):
        reported.add(usage)
    assert reported.describe_cost() == "$1.50 and 2.00 EUR"
    reported.add(Usage(10))
    assert reported.describe_cost().endswith("partial: 3 of 4 chats") and not reported.describe_context()


def test_a_real_editor_chat_has_its_stored_context_and_no_cost(real_chat):
    said = CliRunner(env={"COLUMNS": "140"}).invoke(app, [real_chat.id]).output
    assert "7% full, 14,942 of 200,000 tokens, recorded" in said and "Cost  not recorded" in said
