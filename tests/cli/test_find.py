"""`find`, and the options that it shares with `list`."""

import json
import re
import sys

import pytest

from bridge.cli import main
from bridge.cursor.locate import default_user_dir
from bridge.demo.cursor import ScriptedCursor
from tests.cli.test_history_commands import HOSTILE, ID, on_terminal
from tests.history.profiles import talk

TITLE = "Stripe webhook double charge"
DEEPER = " Output and thinking were not searched: use `cursor-bridge search --deep`."


@pytest.fixture(autouse=True)
def stripe(home):
    with ScriptedCursor(default_user_dir()) as cursor:
        with cursor.back_at(1e9):
            chat = cursor.new_chat(str(home / "shop"), TITLE, ID)
            talk(cursor, "Write about a webhook", workspace="/work/blog")
        chat.turn("Customers were billed twice", "The handler ran again.")
        chat.edit_file("webhooks/stripe_handler.py", "a\n", "b\n")
        chat.shell("git push --force")
        yield chat


@pytest.fixture
def run(capsys, monkeypatch):
    """Returns the exit code, stdout and stderr."""
    monkeypatch.setattr("logging.lastResort", None)  # the command sets its own

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cursor-bridge", *arguments])
        with pytest.raises(SystemExit) as caught:
            main.run()
        return caught.value.code, *capsys.readouterr()

    return run


def titles(printed):
    return [line.split("\t")[3] for line in printed.splitlines()]


def test_piped_each_chat_is_one_line_with_its_excerpts(run, home):
    code, printed, said = run("find", "twice", "double")
    chat_id, _, *rest = printed.removesuffix("\n").split("\t")
    assert (code, said, chat_id, rest) == (0, "", ID, [str(home / "shop"), TITLE, "Customers were billed twice"])


def test_json_has_the_session_the_score_and_the_matches(run):
    (found,) = json.loads(run("find", "billing", "--json")[1])
    assert (found.pop("session")["name"], found.pop("score") > 0) == (TITLE, True)
    match = {"kind": "prompt", "text": "Customers were billed twice", "highlights": [[15, 21]]}
    assert found == {"matches": [match | {"messageIndex": 0, "sessionId": ID}], "missing": [], "isNearest": False}
    assert json.loads(run("find", "giraffe", "--json")[1]) == []


@pytest.mark.parametrize(
    ("arguments", "expected", "note"),
    [
        (["find", "webhook"], [TITLE, "Write about a webhook"], ""),
        (["find", "webhook", "--limit", "1"], [TITLE], ""),
        (["find", "double charge"], [TITLE], ""),
        (["find", "charge double"], [TITLE], "No chat has that phrase. These have its words."),
        (["find", "stripe", "giraffe"], [TITLE], "No chat has every word. These are the nearest."),
        (["find", "git", "push", "--force"], [TITLE], ""),
        (["find", "giraffe"], [], "No matches." + DEEPER),
        (["find", "=>"], [], "No matches. For signs and punctuation, use `cursor-bridge search`."),
        (["find", "webhook", "--offset", "2"], [], "No matches past --offset 2."),
        (["find", "webhook", "--since", "7d"], [TITLE], ""),
        (["find", "webhook", "--until", "2000-01-01"], [], "No matches." + DEEPER),
        (["find", "webhook", "--workspace", "blog"], ["Write about a webhook"], ""),
        (["find", "webhook", "--workspace", "/work/blgo"], [], "No matches in /work/blgo." + DEEPER),
        (["find", "--file", "stripe_handler.py"], [TITLE], ""),
        (["find", "--file", "./stripe_handler.py"], [TITLE], ""),
        (["find", "--file", "../stripe_handler.py"], [], "No matches."),
        (["list"], ["Write about a webhook", TITLE], ""),
        (["list", "--sort", "active"], [TITLE, "Write about a webhook"], ""),
        (["list", "--since", "today"], [TITLE], ""),
        (["list", "--until", "2000-01-01"], [], "No chats in that time."),
        (["list", "--workspace", "Blog"], ["Write about a webhook"], ""),
        (["list", "--workspace", "."], [TITLE], ""),
    ],
)
def test_which_chats_are_printed_and_what_is_said_of_them(run, home, monkeypatch, arguments, expected, note):
    (home / "shop/webhooks").mkdir(parents=True)
    monkeypatch.chdir(home / "shop/webhooks")
    code, printed, said = run(*arguments)
    assert (code, titles(printed), said.strip()) == (0, expected, note)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["find"], "Give some words"),
        (["find", "a", "--sinse", "7d"], "Did you mean --since"),
        (["find", "a", "--since", "soon"], "since must be an age such as"),
        (["list", "--sort", "name"], "active"),
    ],
)
def test_a_wrong_option_says_what_is_wanted(run, arguments, words):
    code, printed, said = run(*arguments)
    assert (code, printed, words in said) == (2, "", True)


def test_show_and_search_know_an_unnamed_chat_by_its_first_prompt(run):
    assert run("show", "write about a webhook")[1].startswith("Write about a webhook\n")
    assert run("show", TITLE)[1].startswith(f"{TITLE}\n{ID}")
    assert json.loads(run("search", "about", "--json")[1])[0]["session"]["title"] == "Write about a webhook"


@pytest.mark.slow
def test_a_terminal_gets_highlights_and_places_and_cannot_be_driven_by_a_chat(stripe):
    stripe.say(HOSTILE)
    screen = on_terminal("find", "stripe", "twice", "evil", COLUMNS="200")
    assert {"Stripe", "twice", "evil"} <= set(re.findall("43m(\\w+)\x1b", screen))
    assert "#0 you" in screen and "[red]x[/oops] <div>tag</div>" in screen
    assert not re.search("\x1b\\]|\x1b\\[2J|\x1b\\[5m|\x07|\x9b", screen)
    assert "without giraffe" in on_terminal("find", "stripe", "giraffe")


def test_an_empty_search_says_what_was_not_searched(run):
    assert run("search", "--", "--force")[1:] == (
        "",
        "No matches.\nDiffs, commands, output and thinking were not searched: add --deep.\n"
        "Subagents and drafts were not searched: add --all.\n",
    )
    assert run("search", "--deep", "--", "--force") == (0, f"{ID}:1:git push --force\n", "")
    assert run("search", "twice", "--deep", "--all", "--until", "2000-01-01")[1:] == ("", "No matches in that time.\n")


def test_search_can_keep_to_the_chats_that_changed_a_file(run):
    assert len(run("search", "w")[1].splitlines()) == 2
    assert run("search", "w", "--file", "stripe_handler.py")[1] == f"{ID}:0:Customers were billed twice\n"


def test_analyze_and_export_take_a_period(run):
    assert json.loads(run("analyze", "--json")[1])["sessionCount"] == 2
    assert json.loads(run("analyze", "--json", "--since", "7d")[1])["sessionCount"] == 1
    assert [chat["session"]["id"] for chat in json.loads(run("export", "--all", "--since", "7d")[1])] == [ID]
    assert run("export", "--all", "--until", "2000-01-01") == (0, "[\n]\n", "No chats in that time.\n")
    assert run("export", ID, "--since", "7d")[0] == run("analyze", ID, "--until", "7d")[0] == 2


@pytest.mark.parametrize(
    ("given", "numbers"), [("1", [1]), ("1-2", [1, 2]), ("2-", [2, 3]), ("-1", [0, 1]), ("#3-99", [3])]
)
def test_show_takes_a_range_of_messages(run, stripe, given, numbers):
    stripe.turn("More", "Done")
    assert re.findall(r"(?m)^#(\d)", run("show", ID, "--messages", given)[1]) == list(map(str, numbers))
    whole, part = (json.loads(run("show", ID, "--json", *more)[1]) for more in ([], ["-m", given]))
    assert (part["firstMessageIndex"], part["messages"]) == (numbers[0], [whole["messages"][n] for n in numbers])


@pytest.mark.parametrize(("given", "said"), [("2", "has 2 messages"), ("1-0", "7-12"), ("-", "7-12"), ("x", "7-12")])
def test_show_refuses_a_bad_range_before_it_prints(run, given, said):
    code, printed, error = run("show", ID, "--messages", given)
    assert (bool(code), printed, said in error) == (True, "", True)
