"""What `find_sessions` matches, how it orders chats, and its filters."""

import time
from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge import InvalidConfigError, LibraryConfig, find_sessions
from bridge.history.find import api, index, query, ranking
from bridge.history.find.api import find_chats
from tests.history.profiles import line, prompt_line, talk, transcript
from tests.tiers import scale_examples

DAY = 86_400
TOKEN = "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"


def titles(words, config=None, **options):
    return [found.session.title for found in find_sessions(words, config, **options)]


def marked(match):
    return [match.text[start:end] for start, end in match.highlights]


@pytest.fixture
def stripe(cursor):
    talk(cursor, "Document every webhook", "A webhook is listed.\n" * 139, name="Docs")
    chat = talk(cursor, "Customers were billed twice", "It is not idempotent.", name="Stripe webhook double charge")
    chat.edit_file("webhooks/stripe_handler.py", "a\n", "b\n")
    chat.read_file("lib/ledger.py", "onlyinfile")
    chat.shell("alembic upgrade head", "onlyinoutput")
    chat.think("onlyinthought")
    return chat


@pytest.mark.parametrize(
    ("words", "kind", "shown"),
    [
        ("webhook", "title", ["webhook"]),
        ('"double charge"', "title", ["double charge"]),
        ("twice billed", "prompt", ["billed", "twice"]),
        ("idempotent", "prose", ["idempotent"]),
        ("stripe_handler", "change", ["stripe_handler"]),
        ("ledger", "file", ["ledger"]),
        ("alembic", "command", ["alembic"]),
    ],
)
def test_every_part_of_a_chat_leads_to_it_with_an_excerpt(stripe, words, kind, shown):
    best = find_sessions(words)[0]
    assert (best.session.id, best.is_nearest, best.missing) == (stripe.id, False, [])
    assert (best.matches[0].kind, marked(best.matches[0])) == (kind, shown)


def test_words_may_be_in_different_parts_and_an_excerpt_names_its_message(stripe):
    (found,) = find_sessions("stripe twice")
    places = {match.kind: match.message_index for match in found.matches}
    assert places == {"title": None, "prompt": 0, "change": 1}


@pytest.mark.parametrize("word", ["onlyinfile", "onlyinoutput", "onlyinthought", "work"])
def test_output_thinking_and_the_folders_above_the_project_are_not_searched(stripe, word):
    assert titles(word) == []


@pytest.mark.parametrize(
    ("text", "words", "shown"),
    [
        ("it was charging cards", "charged", "charging"),
        ("two retries", "retry", "retries"),
        ("a retry", "retries", "retry"),
        ("rebalancing shards", "rebalances", "rebalancing"),
        ("authentication fails", "authent", "authentication"),
        ("call load_user_profile", "profile", "profile"),
        ("call loadUserProfile()", "user", "User"),
        ("call loadUserProfile()", "loaduserprofile", "loadUserProfile"),
        ("call loadUserProfile()", "load_user_profile", "loadUserProfile"),
        ("call load_user_profile", "loadUserProfile", "load_user_profile"),
        ("an HTTPServer", "server", "Server"),
        ("the userid column", "user_id", "userid"),
        ("a clean-up job", "cleanup", "clean-up"),
        ("see src/billing/tax.py", "billing/tax", "billing/tax"),
        (r"see C:\src\billing\tax.py", "billing/tax.py", r"billing\tax.py"),
        ("Le Café est fermé", "CAFE", "Café"),
        ("cafe\u0301 noir", "café", "café"),
        ("die Straße", "strasse", "Straße"),
        ("ПРИВЕТ мир", "прив", "ПРИВЕТ"),
        ("修复缓存失效的问题", "缓存", "缓存"),
        ("修复Redis缓存", "redis", "Redis"),
        ("ログインできない", "ログイン", "ログイン"),
        ("데이터베이스를 고쳐", "데이터베이스", "데이터베이스"),
        ("แก้ไขฐานข้อมูลให้หน่อย", "ฐานข้อมูล", "ฐานข้อมูล"),
        ("ship it 🎉", "🎉", "🎉"),
    ],
)
def test_a_word_matches_in_its_other_forms(cursor, text, words, shown):
    talk(cursor, text, name="Chat")
    (found,) = find_sessions(words)
    assert (marked(found.matches[0]), found.is_nearest) == ([shown], False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("concatenate", "cat"),
        ("xylophone", "x"),
        ("存在缓慢", "缓存"),
        ("charge it double", '"double charge"'),
        ("double the charge", "“double charge”"),
        ("authentication", '"auth"'),
    ],
)
def test_the_middle_of_a_word_and_a_broken_phrase_do_not_match(cursor, text, words):
    talk(cursor, text, name="Chat")
    assert titles(words) == []


def test_a_phrase_does_not_run_from_one_message_into_the_next(cursor):
    chat = talk(cursor, "go", "it is double")
    chat.say("charge it")
    assert titles('"double charge"') == []


def test_a_sentence_without_spaces_finds_the_chat_that_has_its_words(cursor):
    talk(cursor, "数据库的连接总是超时", name="Meant")
    talk(cursor, "数据很多", name="Other")
    assert titles("数据库连接超时")[0] == "Meant"


@pytest.mark.parametrize(
    "words", ['"twice', "twice*", "-twice", "(twice", "^twice:", "{twice}", "twice AND", "twice\0"]
)
def test_signs_around_a_word_mean_nothing(stripe, words):
    assert titles(words) == [stripe.name]


def test_no_input_is_a_syntax_error(cursor):
    talk(cursor, "NEAR a OR b, not c_d 缓存 İß ﬁ ½ e\u0301", "text: words")
    pieces = st.sampled_from([*"\"'*^:-+(){}\\ \0\udcff缓İßﬁ½…\u0301", "NEAR", " OR ", "not", "text:", "c_d"])

    @settings(max_examples=scale_examples(40))
    @given(st.lists(pieces | st.integers(0, 0x1FFFF).map(chr), max_size=6).map("".join))
    def check(words):
        for found in find_sessions(words):
            assert found.matches
            assert all(all(marked(match)) and "\n" not in match.text for match in found.matches)

    check()


def test_a_query_past_the_limit_is_cut_with_a_warning(stripe, caplog):
    (found,) = find_sessions("twice " * query.MAX_QUERY_LENGTH + "zebra")
    assert (found.missing, "Only the first 1000 characters" in caplog.text) == ([], True)


def test_an_excerpt_is_one_short_line_from_anywhere_in_a_long_message(cursor):
    talk(cursor, "go", "padding " * 3100 + "the zebra\tran " + "padding " * 3000)
    ((match,),) = [found.matches for found in find_sessions("zebra")]
    assert (match.text[0], match.text[-1], "the zebra ran" in match.text, marked(match)) == ("…", "…", True, ["zebra"])
    assert len(match.text) <= api.WIDTH + 2


@pytest.mark.parametrize("few_blocks", [1000, 0])
def test_titles_weigh_most_and_then_prompts_however_often_prose_has_the_word(cursor, monkeypatch, few_blocks):
    monkeypatch.setattr(index, "_FEW_BLOCKS", few_blocks)  # with none, it is too common a word to be weighed
    talk(cursor, name="Zebra")
    talk(cursor, "a zebra", name="Asked")
    talk(cursor, "go", "zebra " * 3000, name="Said")
    talk(cursor, name="Read").read_file("zebra.py")
    results = find_sessions("zebra")
    assert [found.session.title for found in results] == ["Zebra", "Asked", "Said", "Read"]
    assert [found.score for found in results] == sorted({found.score for found in results}, reverse=True)
    assert titles("zebra", LibraryConfig(limit=2, offset=1)) == ["Asked", "Said"]


def test_kinds_of_passage_are_numbered_by_weight_since_a_common_word_counts_only_in_a_chat_s_first():
    weights = [ranking._WEIGHTS[kind] for kind in sorted(index.PassageKind)]
    assert weights == sorted(weights, reverse=True)


def test_words_too_common_to_weigh_still_rank_by_place_and_closeness_and_show_every_match(cursor, monkeypatch):
    monkeypatch.setattr(index, "_FEW_BLOCKS", 0)
    monkeypatch.setattr(ranking, "_MANY_CHATS", 1)
    monkeypatch.setattr(ranking, "_MAX_CLOSE_BLOCKS", 1)
    talk(cursor, "go", "the cart has a lock", name="Together")
    talk(cursor, "go", "the cart", name="Apart").turn("go on", "a lock")
    talk(cursor, "the cart", "a lock", name="Cart lock")
    assert titles("cart lock") == ["Cart lock", "Together", "Apart"]
    first, *_ = find_chats("cart lock", all_matches=True)
    assert [match.kind for match in first.matches] == ["title", "prompt", "prose"]


def test_many_subagents_do_not_outweigh_a_first_prompt(cursor):
    talk(cursor, "a zebra", name="Asked")
    crowded = talk(cursor, name="Crowded")
    for _ in range(40):
        crowded.subagent("Helper", "a zebra")
    assert titles("zebra") == ["Asked", "Crowded"]


def test_the_subagents_of_an_empty_chat_are_found_together_under_it(cursor):
    parent = cursor.new_chat(name="Empty")
    for prompt in ("a zebra", "a quokka"):
        cursor.new_chat(name="Helper", parent=parent).prompt(prompt)
    (found,) = find_sessions("zebra quokka")
    assert (found.session.id, found.is_nearest, len(found.matches)) == (parent.id, False, 2)


def test_the_very_word_beats_a_longer_one_and_words_together_beat_words_apart(cursor):
    talk(cursor, "go", "the cart has a lock", name="Together")
    talk(cursor, "go", "the cart", name="Apart").turn("go on", "a lock")
    talk(cursor, "go", "cartography", name="Longer")
    assert titles("cart lock") == ["Together", "Apart"]
    assert titles("cart")[-1] == "Longer"


def test_without_a_chat_that_has_every_word_the_nearest_say_what_they_lack(stripe):
    results = find_sessions("webhook twice giraffe")
    assert [(found.missing, found.is_nearest) for found in results] == [
        (["giraffe"], True),
        (["twice", "giraffe"], True),
    ]
    assert titles("giraffe zebra") == []


@pytest.mark.parametrize("wrong", [["broken"], ["broken", "yesterday"]])
def test_a_long_query_forgives_a_third_of_its_words(cursor, wrong):
    words = ["android", "keyboard", "covers", "input", *wrong]
    talk(cursor, "On Android the keyboard covers the input", name="Meant")
    scattered = talk(cursor, name="Scattered")
    for word in words:
        scattered.turn("go on", f"a note on {word}")
    talk(cursor, "go", " ".join(wrong))
    results = find_sessions(" ".join(words))
    assert [(found.session.title, found.missing) for found in results] == [("Meant", wrong), ("Scattered", [])]


def test_the_grammar_of_a_sentence_is_not_required(stripe):
    (found,) = find_sessions("when was that about the twice billed")
    assert not found.is_nearest


def test_a_subagent_s_hit_leads_to_its_parent_until_that_is_deleted(stripe):
    child = stripe.subagent("Survey", "Look around")
    grandchild = child.subagent("Deeper", "Look closer")
    grandchild.say("There is a zebra")
    (found,) = find_sessions("zebra stripe")
    assert (found.session.id, found.is_nearest) == (stripe.id, False)
    assert [match.session_id for match in found.matches if "zebra" in match.text] == [grandchild.id]
    stripe.delete()
    assert titles("zebra") == ["Survey"]


def test_transcripts_and_their_subagents_are_found(home):
    transcript(home, "t", prompt_line("Mix the glaze") + line("assistant", "Done"))
    transcript(home, "t", prompt_line("Look") + line("assistant", "Cobalt is blue"), name="t/subagents/s.jsonl")
    assert titles("glazes") == titles("cobalt") == ["Mix the glaze"]


def test_workspace_keeps_one_project(cursor):
    for name in ("shop", "blog"):
        talk(cursor, "zebra", name=name, workspace=f"/work/{name}")
    assert titles("zebra", LibraryConfig(workspace="/work/blog")) == ["blog"]
    assert sorted(titles("zebra")) == ["blog", "shop"]


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ({"since": "7d"}, "New Resumed"),
        ({"since": "2 weeks ago"}, "Middle New Resumed"),
        ({"since": timedelta(days=7)}, "New Resumed"),
        ({"until": "7d"}, "Middle Old Resumed"),
        ({"until": "2020-06-15"}, "Old Resumed"),
        ({"until": date(2020, 6, 14)}, ""),
        ({"since": datetime(2021, 1, 1, tzinfo=UTC), "until": "1w"}, "Middle Resumed"),
    ],
)
def test_since_and_until_keep_the_chats_that_were_going_on_then(cursor, period, expected):
    with cursor.back_at(datetime(2020, 6, 15, 12).timestamp()):
        talk(cursor, "zebra", name="Old")
        resumed = talk(cursor, "zebra", name="Resumed")
    with cursor.back_at(time.time() - 10 * DAY):
        talk(cursor, "zebra", name="Middle")
    talk(cursor, "zebra", name="New")
    resumed.turn("more", "done")
    assert " ".join(sorted(titles("zebra", **period))) == expected


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("stripe_handler.py", True),
        ("webhooks/stripe_handler.py", True),
        ("Webhooks\\Stripe_Handler.py", True),
        ("webhooks", True),
        ("/home/dev/shop/webhooks/stripe_handler.py", True),
        ("/home/dev/shop/webhooks/", True),
        ("handler.py", False),
        ("/webhooks/stripe_handler.py", False),
        ("ledger.py", False),
    ],
)
def test_file_keeps_the_chats_that_changed_it(stripe, file, expected):
    assert titles("", file=file) == titles("webhook", file=file) == [stripe.name] * expected


def test_a_subagent_s_edit_counts_as_a_change_and_a_failed_one_does_not(cursor):
    talk(cursor, name="Failed").tool("edit_file_v2", {"relativeWorkspacePath": "cart.py"}, error="No such file")
    talk(cursor, name="Delegated").subagent("Sub", "go").edit_file("cart.py", "a\n", "b\n")
    (found,) = find_sessions("", file="cart.py")
    assert (found.session.title, [match.text for match in found.matches]) == ("Delegated", ["cart.py"])


@pytest.mark.parametrize(
    ("arguments", "field"),
    [
        ({"query": None}, "query"),
        ({"file": ""}, "file"),
        ({"since": "last tuesday"}, "since"),
        ({"since": 7}, "since"),
        ({"until": "2026-13-01"}, "until"),
        ({"since": "1d", "until": "7d"}, "until"),
    ],
)
def test_bad_arguments_name_the_field(cursor, arguments, field):
    with pytest.raises(InvalidConfigError) as caught:
        find_sessions(**{"query": "a"} | arguments)
    assert caught.value.field == field


@pytest.mark.parametrize("place", ["title", "prompt", "prose", "command", "file"])
def test_redacted_a_right_guess_at_a_secret_gets_the_answer_of_a_wrong_one(cursor, place):
    chat = talk(cursor, name="Chat")
    acts = {"title": chat.rename, "prompt": chat.prompt, "prose": chat.say, "command": chat.shell}
    acts.get(place, chat.read_file)(f"deploy {TOKEN}")

    def answer(words):
        return [(found.score, found.matches, found.is_nearest) for found in find_sessions(words, redact=True)]

    assert find_sessions(TOKEN[:12])
    for form in ("{}", "deploy {}", '"deploy {}"'):
        for right in (TOKEN, TOKEN[:12], TOKEN[4:9]):
            assert answer(form.format(right)) == answer(form.format(right[:-1] + "z"))
    assert [TOKEN[4:9] in match.text for match in answer("deploy")[0][1]] == [False]


def test_code_that_an_edit_added_is_found_and_what_it_kept_or_removed_is_not(cursor):
    chat = talk(cursor, "Go", "Done", name="Edit")
    chat.edit_file("a.py", "kept = 1\nremoved = 2\n", "kept = 1\ndef chargeOnce(order):\n")
    (found,) = find_sessions("charge once")
    assert [(each.kind, each.text, each.message_index) for each in found.matches] == [
        ("code", "def chargeOnce(order):", 1)
    ]
    assert titles("kept") == titles("removed") == []


@pytest.mark.parametrize(
    ("status", "additional", "count"),
    [("completed", {}, 1), ("error", {}, 0), ("completed", {"status": "rejected"}, 0)],
)
def test_code_of_a_failed_or_rejected_edit_is_not_found(cursor, status, additional, count):
    edit = {"file_path": "a.py", "old_string": "a", "new_string": "quokka"}
    talk(cursor, "Go").tool("search_replace", edit, {}, status=status, additional=additional)
    assert len(titles("quokka")) == count


def test_a_secret_in_code_is_not_found_when_redacting(cursor):
    talk(cursor, "Go", name="Edit").edit_file("a.py", "", f"quokka = '{TOKEN}'\n")
    assert (titles(TOKEN), titles(TOKEN, redact=True)) == (["Edit"], [])
    (found,) = find_sessions("quokka", redact=True)
    assert TOKEN not in found.matches[0].text


def test_a_project_s_name_finds_its_chats_and_narrows_other_words(cursor):
    talk(cursor, "Fix the login", name="One", workspace="/work/billing-api")
    talk(cursor, "Fix the login", name="Two", workspace="/work/blog")
    assert titles("billing") == titles("login billing-api") == ["One"]
    assert [(match.kind, match.text) for match in find_sessions("blog")[0].matches] == [("project", "blog")]


def test_all_matches_gives_every_message_with_a_word_in_order(cursor):
    chat = cursor.new_chat(name="Quokka")
    for _ in range(10):
        chat.turn(f"quokka {'filler ' * 400}", "quokkas")
    (found,) = find_chats("quokka", all_matches=True)
    assert [match.message_index for match in found.matches] == [None, *range(20)]
