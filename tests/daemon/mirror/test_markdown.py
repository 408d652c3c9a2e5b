import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.daemon.mirror.markdown import clip, code_block, escape, inline_code, length, split
from bridge.daemon.mirror.markdown.reflow import RULE, for_discord
from tests.tiers import scale_examples

FAMILY = "👨‍👩‍👧"


def test_length_counts_an_emoji_twice():
    assert [length(text) for text in ("", "abc", "漢字", "😀", "\ud83d")] == [0, 3, 2, 2, 1]


@pytest.mark.parametrize(
    ("text", "limit", "clipped"),
    [
        ("abc", 3, "abc"),
        ("abcd", 3, "ab…"),
        ("a bc", 3, "a…"),
        ("😀😀😀", 4, "😀…"),
        (f"a{FAMILY}b", 8, "a…"),
        ("ab", 1, "…"),
        ("ab", 0, ""),
    ],
)
def test_clip(text, limit, clipped):
    assert clip(text, limit) == clipped


@given(st.text(), st.integers(0, 20))
def test_clipped_text_fits(text, limit):
    assert length(clip(text, limit)) <= limit


@given(st.text("`a\n "), st.text("`py \n"))
def test_nothing_breaks_out_of_a_code_block(text, language):
    block = code_block(text, language)
    assert block.count("```") == 2
    assert text.strip("\n") in block.replace("\u200b", "")


def test_inline_code_holds_backticks_on_one_line():
    assert inline_code("ls -l") == "`ls -l`"
    assert inline_code("echo `date`\nls") == "`` echo `date` ls ``"
    assert inline_code("a```b").count("``") == 2
    assert inline_code(" ") == ""


def test_a_title_becomes_plain_text():
    assert escape("# Fix\n__init__ *now* [a](b) <@1>") == r"\# Fix \_\_init\_\_ \*now\* \[a\](b) \<@1>"
    assert escape("1. Sign-in, v2.0") == r"1\. Sign-in, v2.0"
    assert "@everyone" not in escape("@everyone")


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("#### Deep **bold** heading", "**Deep bold heading**"),
        ("a\n\n---\n\nb", f"a\n\n{RULE}\n\nb"),
        ("- [ ] to do\n  - [x] done\n+ plus", "- ☐ to do\n  - ☑ done\n- plus"),
        ("See [app.py](src/app.py).", "See `app.py`."),
        ("See [`run()`](/home/a/app.py).", "See `run()` (`/home/a/app.py`)."),
        ("See [the page](app/(shop)/page.tsx).", "See the page (`app/(shop)/page.tsx`)."),
        ("See [below](#usage).", "See below."),
        ("![chart](https://example.com/a.png)", "[chart](https://example.com/a.png)"),
        ("[https://example.com](https://example.com)", "https://example.com"),
        ("Edit pkg/__init__.py.", "Edit `pkg/__init__.py`."),
        ("Call __repr__(), __very much__", "Call `__repr__()`, **very much**"),
        ("```12:20:src/app.py\nx = 1\n```", "`src/app.py`, lines 12–20\n```py\nx = 1\n```"),
        ("```7:7:My Files/Makefile\nall:\n```", "`My Files/Makefile`, line 7\n```\nall:\n```"),
        ("```ts:src/a.ts\nx\n```", "`src/a.ts`\n```ts\nx\n```"),
        ("~~~sh\nls\n~~~", "```sh\nls\n```"),
        ("1. Run:\n   ```sh\n   if x\n     y\n   ```", "1. Run:\n```sh\nif x\n  y\n```"),
        ("````md\n```\nx\n```\n````", "```md\n`\u200b`\u200b`\nx\n`\u200b`\u200b`\n```"),
        ("```py\nstill being writ", "```py\nstill being writ\n```"),
        (
            "| File | Lines |\n|---|--:|\n| `a.py` | **7** |\n| 漢字 | 120 |\nAfter",
            "```\nFile  Lines\n----  -----\na.py      7\n漢字    120\n```\nAfter",
        ),
        (
            "Option | Speed | Notes\n-|-|-\n`a \\| b` | fast | Needs a server that is always running\nc | | none",
            "- Option: **`a | b`**\n  - Speed: fast\n  - Notes: Needs a server that is always running\n"
            "- Option: **c**\n  - Notes: none",
        ),
        ("| Page | Link |\n|-|-|\n| a | [b](https://b.example) |", "-# Page · Link\n- **a**: [b](https://b.example)"),
    ],
)
def test_what_discord_cannot_render_is_rewritten(written, shown):
    assert for_discord(written) == shown


@pytest.mark.parametrize(
    "text",
    [
        "### Heading\n**bold**, *italic*, snake_case and a | b\n> quote\n- item\n1. step",
        "`__init__.py` and ``[a](b) ` __x__``",
        "```md\n#### a\n---\n| a | b |\n|---|---|\n- [ ] __init__ [a](b)\n```",
        "https://example.com/pkg/__init__.py and [docs](https://example.com/__a__)",
        "handlers[name](event)",
    ],
)
def test_code_and_what_discord_renders_are_untouched(text):
    assert for_discord(text) == text


@given(st.lists(st.sampled_from([*"|-:`~#[]()_*\\> \na", "```", "|-|", "\n|", "1:2:"])).map("".join))
def test_any_markdown_keeps_its_words(text):
    assert for_discord(f"{text}\n\nlast").count("last") == 1


def test_cuts_prefer_paragraphs_then_sentences_then_words():
    assert split("First paragraph.\n\nTwo\nlines go here.", 25) == ["First paragraph.", "Two\nlines go here."]
    assert split("One short sentence. And one more.", 30) == ["One short sentence.", "And one more."]
    assert split("run this thing `a b c d` now", 22) == ["run this thing", "`a b c d` now"]
    assert split(FAMILY * 3, 20) == [FAMILY * 2, FAMILY]
    assert split(" \n") == []


def test_code_is_closed_and_reopened_with_its_language_and_indent():
    assert split("```py\nif a:\n    one(1)\n    two(2)\n```\nDone", 32) == [
        "```py\nif a:\n    one(1)\n```",
        "```py\n    two(2)\n```\nDone",
    ]


def test_a_block_that_fits_a_message_is_not_cut_to_fill_the_last():
    prose, code = "Some words before the code:", "```py\none()\ntwo()\n```"
    assert split(f"{prose}\n{code}", 45) == [prose, code]


def test_a_fence_may_open_after_a_label():
    assert split("Ran: " + code_block("aaaaaaaa\nbbbbbbbb", "sh"), 26) == [
        "Ran: ```sh\naaaaaaaa\n```",
        "```sh\nbbbbbbbb\n```",
    ]


words = st.lists(st.sampled_from(["a", "word", "end.", " ", "  ", "😀", FAMILY, "漢", "x" * 70, "`c` "]), max_size=20)
lines = words.map("".join)
code = st.tuples(st.sampled_from(["", "py"]), st.lists(lines, max_size=8)).map(
    lambda block: "\n".join([f"```{block[0]}", *block[1], "```"])
)
documents = st.lists(lines | code, max_size=10).map("\n".join)
limits = st.integers(24, 200)


def substance(text):
    return re.sub(r"```(py)?|\s", "", text)


@settings(max_examples=scale_examples(300))
@given(documents, limits)
def test_parts_lose_nothing_and_each_closes_its_code(text, limit):
    parts = split(text, limit)
    assert "".join(map(substance, parts)) == substance(text)
    assert all(part.count("```") % 2 == 0 for part in parts)


@settings(max_examples=scale_examples(300))
@given(documents | st.text("`\n a😀\r") | st.text(), limits | st.integers(2, 24))
@pytest.mark.slow
def test_every_part_is_one_that_discord_keeps_as_it_is(text, limit):
    for part in split(text, limit):
        assert 0 < length(part) <= limit
        assert part == part.strip()


@settings(max_examples=scale_examples(200))
@given(documents, limits)
@pytest.mark.slow
def test_added_lines_change_only_the_last_part(text, limit):
    final = split(text, limit)
    for end in re.finditer("\n", text):
        earlier = split(text[: end.start()], limit)[:-1]
        assert earlier == final[: len(earlier)]


@pytest.mark.parametrize("unit", ["a", "` ", "```\n", "[", "_", "|", " ", "\n", "😀", "[a](", "- "])
@pytest.mark.first_case_quick
def test_a_long_run_of_anything_is_got_through(unit):
    """In quadratic time, this would run into the suite's timeout."""
    assert "end" in split(for_discord(unit * (200_000 // len(unit)) + "\n\nend"))[-1]
