import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.base.redact import MARK, redact, without_unfinished_secret
from bridge.base.redact.shapes import PREFIXES
from tests.base.redact.corpus import SECRETS
from tests.base.redact.test_redact import jumbles, noise, private_key, tokens
from tests.tiers import scale_examples

PUBLIC = [*PREFIXES, "sk_live_", "sk-proj-", "sk-ant-", "xoxb-", "xoxp-", "dp.st.", "tskey-auth-"]
PUBLIC_PREFIX = re.compile(
    "|".join(re.escape(each[:size]) for size in range(20, 3, -1) for each in PUBLIC if each[size - 1 :])
)


def post(text):
    return redact(without_unfinished_secret(text))


@pytest.mark.parametrize("kind", dict.fromkeys(case.kind for case in SECRETS))
@pytest.mark.first_case_quick
def test_no_cut_shows_a_secret_that_the_whole_text_would_hide(kind):
    cases = [case for case in SECRETS if case.kind == kind and case.is_handled_by(redact)]
    shown = [(case, post(case.text[:cut])) for case in cases for cut in range(case.secrets[0][0], len(case.text) + 1)]
    assert shown
    assert [text for case, text in shown if case.is_leaked_by(PUBLIC_PREFIX.sub(" ", text))] == []


@pytest.mark.parametrize("name", tokens())
def test_a_half_written_token_waits(name):
    token = tokens()[name]
    assert without_unfinished_secret(f"It is {token[:18]}") == "It is "


@pytest.mark.parametrize(
    ("start", "ending"),
    [
        ("Use postgres://app:", "PASSWORD"),
        ("Use postgres://app:", "postgres"),
        ("git clone https://", "3f2b8c1e7a"),
        ("password: ", "hunt"),
        ("**Password**: ", "w"),
        ("client-secret: ", "a"),
        ("my password is ", "man"),
        ("echo 'root:", "pepp"),
        ('api_key = "', "Zx81"),
        ("| User | Password |\n|---|---|\n| ada | ", "hunt"),
        ("<password>", "huntertwo<"),
        ("**API key:**\n\n", "Zx81Kq"),
    ],
)
@pytest.mark.parametrize("before", ["", "A long answer.\n" * 2_000], ids=["alone", "after much text"])
def test_only_the_unfinished_secret_waits(before, start, ending):
    assert without_unfinished_secret(before + start + ending) == before + start


def test_the_end_of_a_long_key_waits():
    begin = private_key()[0][0]
    body = "\n".join(noise(64, seed=line) for line in range(100))
    assert post(f"{begin}\n{body}\nAbcdefgh") in (f"{begin}\n", f"{begin}\n{MARK}")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "Done",
        "Line 3 of Chat 04",
        "See https://example.com/docs",
        "See https://example.com",
        "It runs at http://localhost:3000",
        "It runs at http://127.0.0.1:54321.",
        "Look at main.py:42",
        "I fixed the password reset",
        "The password is wrong",
        "The password is hashed.",
        "I updated the API key docs",
        "Now rotate the token",
        "I added the token to AuthContext",
        "All tests pass 12/12",
        "First pass: done",
        "It is on MDN",
        "Fixed in commit 3f2b8c1e7a4d",
        "| File | Lines |\n|---|---|\n| a.py | 12",
        "Use postgres://app:huntertwo@db/shop for it",
    ],
)
def test_ordinary_prose_does_not_wait(text):
    assert without_unfinished_secret(text) == text


@settings(max_examples=scale_examples(200), derandomize=True)
@given(jumbles, st.integers(0, 400))
def test_what_is_posted_is_a_start_of_the_text(text, cut):
    assert text[:cut].startswith(without_unfinished_secret(text[:cut]))
