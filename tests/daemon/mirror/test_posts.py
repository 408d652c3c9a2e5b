"""Every word of a source arrives: in a post, where a reader can see it, or in the attached file."""

import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, code_block, guard_underscores, length, split
from bridge.daemon.mirror.markdown.reflow import for_discord
from bridge.daemon.mirror.posts import MAX_POSTS, posts_for
from tests.daemon.mirror.reader import read, visible
from tests.tiers import scale_examples

# In a generated document, each § becomes a word of its own, and whatever stands between ‹ and › must be seen as it is.
TEXT = ["§", "§ § § §.", "§_§", "build/**/*§.js", "*§, **§", "§ || §", "~~§", "§*2", r"C:\§\_§\.§", "§_*", "<b>§</b>"]
MARKUP = [
    "**‹§ §›**",
    "*‹§›*",
    "_‹§›_",
    "~~‹§›~~",
    "`‹§ ** §›`",
    "**`‹**§›`**",
    "‹__§__›",
    "[‹§›](https://example.com/a_b)",
    '[‹§›](https://example.com "‹§›")',
    "[‹§›](src/app.py)",
    "![‹§›](data:image/png;base64,AAAA)",
    "‹https://example.com/§›",
    "**" + "‹§› " * 60 + "‹§›**",
]
PADDING = [
    "\n" * 90_000,
    "‹§›" + " " * 90_000,
    "![‹§›](data:image/png;base64," + "A" * 90_000 + ")",
    "|‹§›|\n|-|\n" + ("|‹§›" + " " * 3000 + "|\n") * 30,
    "[](#a)" * 5000,
    "- [](#a)\n" * 1700,
]


def indented(text, first, rest):
    return first + text.replace("\n", "\n" + rest)


def table(columns, rows):
    header, *body = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    header = [*header, *["‹§›"] * columns][:columns]
    lines = ["| " + " | ".join(row) + " |" for row in [header, ["-"] * columns, *body]]
    # A reader is owed the character, not the backslash that keeps it in its cell.
    return "\n".join(lines).replace(r"\|", "¦")


texts = st.sampled_from(TEXT).map("‹{}›".format)
phrases = st.lists(texts | st.sampled_from(MARKUP), min_size=1, max_size=4).map(" ".join)
leaves = st.one_of(
    st.lists(phrases, min_size=1, max_size=3).map("\n".join),
    st.builds("{} {}".format, st.sampled_from(["#", "###", "#####", "- [x]", "> " * 30, "- " * 30]), phrases),
    st.sampled_from(
        ["---", "[‹§›]: ‹§› '‹§›'", "<!-- ‹§› -->", "<div>\n‹§›", "‹§›\n‹-# §›\n‹§›", "‹>>> §›", "    ‹§›"]
    ),
    st.builds(table, st.integers(1, 4), st.lists(st.lists(phrases, min_size=1, max_size=5), min_size=1, max_size=3)),
    st.builds(
        lambda fence, info, lines, is_closed: "\n".join([fence + info, *lines, *[fence] * is_closed]),
        st.sampled_from(["```", "~~~", "````"]),
        st.sampled_from(["", "py", "py ‹§›", "1:2:‹§›.py"]),
        st.lists(texts, max_size=4),
        st.booleans(),
    ),
)
blocks = st.recursive(
    leaves,
    lambda inner: st.builds(
        lambda margins, held: indented("\n\n".join(held), *margins),
        st.sampled_from([("- ", "  "), ("1. ", "   "), ("> ", "> ")]),
        st.lists(inner, min_size=1, max_size=3),
    ),
    max_leaves=5,
)


def write(pieces):
    """A document, and what must be seen of it."""
    numbers = itertools.count()
    text = re.sub("§", lambda _: f"w{next(numbers)}x", "\n\n".join([*pieces, "‹§›"]))
    owed = [words for each in re.findall("‹(.*?)›", text) for words in each.split(" ") if "¦" not in words]
    return re.sub("[‹›]", "", text).replace("¦", r"\|"), owed


documents = st.lists(blocks, max_size=5).map(write)
padded_documents = st.lists(blocks | st.sampled_from(PADDING), max_size=5).map(write)


def missing(owed, messages, file=""):
    seen = "\n".join([*map(visible, messages), file])
    return [words for words in owed if words not in seen]


@settings(max_examples=scale_examples(200))
@given(documents)
def test_every_word_is_seen_after_reflowing(document):
    text, owed = document
    assert missing(owed, [guard_underscores(for_discord(text))]) == []


@settings(max_examples=scale_examples(200))
@given(documents, st.integers(120, 600))
@pytest.mark.slow
def test_every_word_is_seen_after_splitting(document, limit):
    text, owed = document
    assert missing(owed, split(for_discord(text), limit)) == []


@settings(max_examples=scale_examples(100))
@given(padded_documents, st.integers(0, MAX_POSTS), st.booleans())
@pytest.mark.slow
def test_every_word_is_in_a_post_or_in_the_file(document, had, can_grow):
    text, owed = document
    posts = posts_for(text, had, can_grow)
    assert missing(owed, [post.text for post in posts], posts[-1].file or "") == []
    assert len(posts) <= (had if had and not can_grow else MAX_POSTS)
    assert all(0 < length(post.text) <= MESSAGE_LIMIT for post in posts)


def styled(message):
    return [(character, styles) for words, styles in read(message) for character in words if not character.isspace()]


@settings(max_examples=scale_examples(100))
@given(documents, documents, st.integers(120, 600))
@pytest.mark.slow
def test_a_part_is_rendered_the_same_when_another_follows_it(first, second, limit):
    following = split(for_discord(second[0]), limit)[0]
    for part in split(for_discord(first[0]), limit):
        assert styled(guard_underscores(f"{part}\n\n{following}")) == styled(part) + styled(following)


@settings(max_examples=scale_examples(50))
@given(st.lists(blocks, min_size=2, max_size=6), st.integers(120, 300))
def test_added_blocks_change_only_the_last_part(pieces, limit):
    def parts(count):
        return split(for_discord(write(pieces[:count])[0].rpartition("\n\n")[0]), limit)

    final = parts(len(pieces))
    for count in range(1, len(pieces)):
        earlier = parts(count)[:-1]
        assert earlier == final[: len(earlier)]


@pytest.mark.parametrize("padding", PADDING, ids=range(len(PADDING)))
@pytest.mark.first_case_quick
def test_what_follows_long_padding_is_in_the_file(padding):
    source = f"First\n\n{padding}\n\nLast"
    first, last = posts_for(source)
    assert first.text.startswith("First") and last.text.endswith("Last")
    assert last.file == source


@pytest.mark.parametrize(("had", "can_grow", "count"), [(0, True, 2), (1, False, 1), (3, False, 3), (4, True, 4)])
@pytest.mark.parametrize("paragraphs", [400, 4000])
def test_a_long_text_keeps_its_start_and_its_ending_in_view(paragraphs, had, can_grow, count):
    source = "".join(f"Paragraph {number} of many.\n\n" for number in range(paragraphs)) + "Shall I go on?"
    posts = posts_for(source, had, can_grow)
    assert len(posts) == count and posts[-1].file == source
    assert posts[0].text.startswith("Paragraph 0 of") and posts[-1].text.endswith("of many.\n\nShall I go on?")


@pytest.mark.parametrize("lines", [900, 9000])
def test_an_ending_that_begins_inside_code_is_shown_as_code(lines):
    last = posts_for("```python\n" + "x = a * b * c\n" * lines + "```\nDone.")[-1]
    assert last.text.splitlines()[1:3] == ["```python", "x = a * b * c"] and last.text.endswith("```\nDone.")


def test_a_text_whose_start_shows_nothing_still_has_a_post_for_its_file():
    (post,) = posts_for("\n" * 90_000 + "Last")
    assert post.text and post.file.endswith("Last")


def test_an_inline_image_or_trailing_space_needs_no_file():
    (post,) = posts_for("![chart](data:image/png;base64," + "A" * 50_000 + ") Last" + "\n" * 90_000)
    assert (post.text, post.file) == ("chart Last", None)


@pytest.mark.parametrize(
    "filler", ["", "\n" * 3000, "\n" * 90_000, " " * 90_000, "echo a\n" * 600, "x\n" * 9000], ids=len
)
def test_the_last_line_of_a_command_to_approve_arrives_unaltered(filler):
    last = "\trm -rf build/**/*.js __pycache__ || echo ~~ [a](data:b;c) \\* `id`"
    command = code_block(f"ls\n~~~\n|a|\n|-|\n{filler}\n{last}")
    posts = posts_for(f"<@1> ✋ **Chat** wants approval:\n{command}\n-# Needs the desk.")
    assert last in "\n".join([*(visible(post.text, "block") for post in posts), posts[-1].file or ""]).split("\n")


@pytest.mark.parametrize("body", ["Words with one ` tick", "1. Yes\n2. No", "> Quoted", code_block("ls")])
def test_our_own_mention_and_small_text_are_kept(body):
    footer = "-# Use `/status` before <t:1:t>.\n-# Or wait."
    for heading in ("<@123> ✋ **Chat** asks:", "-# 💭 Thinking"):
        (post,) = posts_for(f"{heading}\n{body}\n{footer}\n")
        assert post.text.startswith(f"{heading}\n")
        assert post.text.endswith(f"\n{footer}")


@pytest.mark.parametrize(
    "prompt",
    [
        "word " * 1200,
        "x" * 5000,
        "A line.\n\n" * 500,
        "**" + "bold " * 1000 + "end**",
        "Traceback:\n    f(*a, **b)\n    ~~~~~^^^\n\n    g(*a)\n" * 80,
        "~~~\n" + "a || b || c\n" * 400,
        "|a|b|\n|-|-|\n" + "|one|two|\n" * 300,
        ">>> print(1)\n-# note\n" * 200,
    ],
    ids=lambda prompt: prompt[:10],
)
def test_a_quoted_prompt_keeps_its_words_and_its_quote_in_every_post(prompt):
    posts = posts_for("-# You, in Cursor\n" + indented(prompt.strip(), "> ", "> "))
    heading, _, first = posts[0].text.partition("\n")
    bodies = [first, *(post.text for post in posts[1:])]
    assert heading == "-# You, in Cursor"
    assert len(posts) > 1 and posts[-1].file is None
    assert all(line.startswith("> ") for body in bodies for line in body.split("\n"))
    assert re.findall(r"\w", "".join(visible(body, "quote") for body in bodies)) == re.findall(r"\w", prompt)
