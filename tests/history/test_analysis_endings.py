"""The analysis of a chat that ends in a summary, or whose file has gone."""

from bridge import analyze_session
from bridge.history.analysis import analyze
from bridge.history.full_chat import open_chats
from tests.history.export.chats import chat, project
from tests.history.profiles import prompt_line, transcript

__all__ = ["chat", "project"]


def test_a_peak_at_the_last_message_outlasts_a_summary(chat):
    chat.turn("Go", "Done")
    chat.root.update(contextTokensUsed=20_000, contextTokenLimit=200_000)
    chat.prompt("/summarize", contextWindowStatusAtCreation={"tokensUsed": 185_021, "tokenLimit": 200_000})
    chat.add({"capabilityType": 22})
    usage = analyze_session(chat.id).context_usage
    assert (usage.peak.tokens, usage.reported.tokens) == (185_021, 20_000)


def test_a_transcript_that_goes_during_an_analysis_costs_only_its_own_figures(chat, home, caplog):
    chat.turn("Go", "Done")
    path = transcript(home, "t1", prompt_line("Check"))
    chats = open_chats()
    path.unlink()
    assert analyze(chats).message_count == 2
    assert "t1" in caplog.text
