import base64
import random
import re

import pytest

from bridge.base.redact import redact
from bridge.cursor.excerpts import MAX_COMPARED_CHARS, TEXT_LIMIT, is_cut, shorten, shorten_prompt, trim
from bridge.daemon.discord.compose import MAX_FILES, MAX_TEXT_BYTES
from bridge.daemon.mirror.posts import posts_for
from bridge.daemon.wording import same_words

NOTE = "The chat itself has the whole text."
FILLER = "An ordinary line of prose, of which there are many.\n" * 4000
KEY_LINES = [base64.b64encode(random.Random(n).randbytes(48)).decode() for n in range(50)]
KEY = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----"])
TOKEN = "ghp_" + "Zq8Xw3Kv" * 5
SECRETS = {  # each with a piece that must not show
    "key": (KEY, "|".join(re.escape(line[at : at + 8]) for line in KEY_LINES for at in (0, 56))),
    "token": (TOKEN, "Zq8|3Kv"),
    "url": ("postgres://app:Zq8Xw3KvZq8Xw3Kv@db/shop", "Zq8|3Kv"),
    "phrase": ('DB_PASSWORD="Zq8 horse battery 3Kv"', "Zq8|3Kv"),
    "long value": ("SIGNING_KEY=" + "Zq8Xw3Kv" * 400, "Zq8|3Kv"),
}


def test_a_text_at_the_limit_is_whole_and_one_past_it_says_what_is_left_out():
    text = ("first " + FILLER)[: TEXT_LIMIT - 5] + " last"
    assert (shorten(text), is_cut(text)) == (text, False)
    start, count, end = re.fullmatch(r"(.*)\n\n\[✂️ About ([\d,]+) char.*\]\n\n(.*)", shorten(text + "!"), re.S).groups()
    assert (text.startswith(start + "\n"), (text + "!").endswith("\n" + end)) == (True, True)
    assert len(start) + int(count.replace(",", "")) + len(end) == TEXT_LIMIT + 1


@pytest.mark.parametrize(
    "unit", ["word ", "a\n", "🎉", "日本語。", "x", "w" * 1100 + "\n", "```py\nx\n```\n", "\n"], ids=len
)
@pytest.mark.parametrize("margin", ["", "> "])
def test_start_note_and_end_fit_the_threads_posts(unit, margin):
    short = shorten("START " + unit * (TEXT_LIMIT // len(unit) + 1) + " END")
    posts = posts_for("\n".join(margin + line for line in short.splitlines()))
    assert not any(post.file for post in posts)
    assert re.search(f"START.*{NOTE}.*END", "".join(post.text for post in posts), re.S)


@pytest.mark.parametrize("cut", [shorten, lambda text: trim(text[:9000] + text[-9000:], 4096)], ids=["text", "output"])
@pytest.mark.parametrize(
    "padding", ["some words in a row, and then quite a few more of them, to fill a line\n", "a b ", "[],"]
)
@pytest.mark.parametrize("kind", SECRETS)
@pytest.mark.first_case_quick
def test_no_cut_shows_part_of_a_secret(cut, padding, kind):
    secret, piece = SECRETS[kind]
    edges = [edge - inside for edge in (1400, 2000, 2048) for inside in (len(secret) // 2, len(secret) - 6, 18, 6)]
    for distance in (max(edge, 0) for edge in edges):
        pad = (padding * 1000)[:distance]
        assert not re.search(
            piece, redact(cut(f"{pad} {secret} {padding * 3000}{FILLER}{padding * 3000} {secret} {pad}"))
        )


@pytest.mark.parametrize(
    ("opening", "closing"),
    [("```py", "```"), ("~~~", "~~~"), ("1. Run:\n   ```sh", "   ```"), ("````md\n```", "````"), ("See ```py", "```")],
)
def test_the_note_and_the_last_words_stand_outside_the_code_block_that_was_cut(opening, closing):
    code = "   code()\n" * 30_000
    posts = posts_for(shorten(f"Here:\n{opening}\n{code}{closing}\nLast words."))
    prose = "".join("".join(post.text.split("```")[::2]) for post in posts)
    assert (NOTE in prose, "Last words." in prose, "code()" in prose) == (True, True, False)


def test_a_whole_code_block_in_the_end_stays_as_it_is():
    assert shorten(FILLER + "```\ncode()\n```\nDone.").count("```") == 2


def test_a_cut_prompt_has_the_words_of_its_own_reply_and_of_no_other():
    reply = FILLER + "the middle\n" + FILLER
    prompt = shorten_prompt(reply.replace("\n", "\r\n").strip())
    assert (is_cut(prompt), same_words(prompt, reply), same_words(reply, prompt)) == (True, True, True)
    assert not same_words(prompt, reply.replace("middle", "muddle"))
    assert not same_words(prompt, str(prompt))


def test_the_longest_reply_is_still_compared():
    assert MAX_FILES * MAX_TEXT_BYTES * 1.4 < MAX_COMPARED_CHARS


def test_a_reply_that_quotes_a_note_is_still_recognised():
    reply = f"> {shorten(FILLER)[1900:2200]}\n\nWhat was left out?"
    assert (is_cut(reply), same_words(shorten_prompt(reply), reply)) == (True, True)


def test_two_cut_prompts_are_told_apart_by_their_ends():
    prompts = [shorten_prompt(text) for text in (f"Why {FILLER}", f"How {FILLER}", f"Why {FILLER} Fix it.")]
    assert [same_words(prompts[0], other) for other in prompts] == [True, False, False]
