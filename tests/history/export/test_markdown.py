"""The Markdown export, as a CommonMark renderer that allows raw HTML shows it."""

import re
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from bridge import export_session
from bridge.cli import export
from bridge.history.export.markdown import quoted, safe_markdown
from tests.history.export.chats import HOSTILE, everywhere, put

PLAIN, WITH_TABLES = MarkdownIt("commonmark"), MarkdownIt("commonmark").enable("table")
PIECES = [
    *("`", "``", "```", "~~~", "\n", "\n\n", " ", "    ", "\t", "> ", "- ", "-", "1. ", "#", "===", "\\", "|", "|-|\n"),
    *("<textarea>", "<!--", "[", "](", ")", '"', "!", "![a](http://a.example)", "[a](a.py)", "[a]: b", "1:2:a.py", "a"),
]


def written(chat, **options):
    return export_session(chat.id, format="markdown", **options)


def shown(text):
    return WITH_TABLES.render(safe_markdown(text, "/shop")).replace("\n", "")


def raw_or_fetched(markdown):
    tokens = [token for block in WITH_TABLES.parse(markdown) for token in (block, *(block.children or ()))]
    return [token.content for token in tokens if token.type in ("html_block", "html_inline", "image")]


@pytest.mark.parametrize("value", ["Why is my\n\n<textarea>\n\nempty?", "<script>alert(1)</script>", "<!--", HOSTILE])
def test_html_in_any_field_stays_text(cursor, value):
    markdown = written(everywhere(cursor, value))
    assert raw_or_fetched(markdown) == []
    page = WITH_TABLES.render(markdown)
    assert "&lt;" + re.search(r"<([\w!-]+)", value)[1] in page
    assert "<h2>Summary</h2>" in page


@given(st.lists(st.sampled_from(PIECES), max_size=20).map("".join), st.sampled_from([safe_markdown, quoted]))
def test_no_text_gets_html_through_or_swallows_what_follows(text, write):
    for renderer in (PLAIN, WITH_TABLES):
        page = renderer.render(f"{write(text, None)}\n\n### Next")
        assert not re.search("<textarea|<!--|<img|<h[12]", page)
        assert page.endswith("<h3>Next</h3>\n")


@pytest.mark.parametrize(
    "text",
    [
        "**Bold**, _slanted_, `Vec<T>`, ``a ` <b>``, a < b and a <= b",
        "See [the `<a>` docs](https://example.com/a_(b)) or <https://example.com>",
        "```html\n<textarea>\n\n\t</textarea>\n```",
        "````md\n```js\n<b>\n```\n````",
        "1. First\n   ```html\n   <b>\n   ```\n2. Second\n   - nested",
        "> ```\n> <b>\n> ```",
        "Pasted:\n\n    <div>\n      <b>\n\n    </div>\n\nWhy?",
        "| a | b |\n|---|--:|\n| `<b>` | `a \\| b` |",
        "- [x] Done\n- [ ] To do",
    ],
)
def test_ordinary_markdown_shows_as_it_was_written(text):
    assert WITH_TABLES.render(safe_markdown(text, None)) == WITH_TABLES.render(text)


@pytest.mark.parametrize(
    ("text", "page"),
    [
        (
            "```12:14:/shop/src/app/main.py\nx = 1\n```",
            '<p><code>src/app/main.py:12-14</code></p><pre><code class="language-py">x = 1</code></pre>',
        ),
        ("[`a.py`](file:///shop/src/a.py#L3)", "<p><code>src/a.py:3</code></p>"),
        ("[the **cart**](src/cart.py)", "<p>the <strong>cart</strong> (<code>src/cart.py</code>)</p>"),
        ("![Plan](https://example.com/a.png)", '<p>Image: <a href="https://example.com/a.png">Plan</a></p>'),
        ("handlers[0](event)", "<p>handlers[0](event)</p>"),
        ("[1]: https://example.com", "<p>[1]: https://example.com</p>"),
        ("## Summary\nname: a\n---", "<h5>Summary</h5><p>name: a</p><hr />"),
        ("1. ```sh\n   ls\n   ```", '<ol><li><pre><code class="language-sh">ls</code></pre></li></ol>'),
    ],
)
def test_citations_links_and_headings_fit_into_the_export(text, page):
    assert shown(text) == page


def test_to_dos_and_answers_are_words_and_not_json(chat):
    chat.todos({"Copy": "completed", "Switch": "pending"})
    chat.ask_question("When?", ["Now", "Later"])
    chat.answer("Later", text="after lunch")
    markdown = written(chat)
    assert ("☑ Copy" in markdown, "Answer: Later; after lunch" in markdown, "{" in markdown) == (True, True, False)


@pytest.mark.parametrize("omit", [[], ["diffs"]])
def test_content_hashes_stay_out(real_chat, chat, omit):
    chat.tool("edit_file_v2", {"path": "a.py"}, {"note": "kept", "afterContentId": "composer.content.gone"})
    assert "composer.content" not in written(real_chat, omit=omit) + written(chat, omit=omit)
    assert '{"note":"kept"}' in written(chat)


@pytest.mark.parametrize("omit", [[], ["content"], ["tools", "thinking"]])
def test_no_heading_is_empty_or_has_nothing_under_it(chat, project, omit):
    assert "## Conversation" not in written(chat)
    put(project / "AGENTS.md", "")
    chat.prompt("Go", rules=["gone.mdc"])
    chat.shell("ls")
    chat.say("#")
    chat.think("Once more")
    chat.shell("ls")
    blocks = written(chat, omit=omit).split("\n\n")
    levels = [(len(block) - len(block.lstrip("#")), block) for block in blocks]
    assert [block for (level, block), (below, _) in pairwise(levels) if 0 < below <= level] == []
    assert not re.search(r"<(h\d|th)></", WITH_TABLES.render("\n\n".join(blocks)))


def test_md_means_markdown(chat, home):
    assert export_session(chat.id, format="md").startswith("# Fix login")
    assert export_session(chat.id, format="md", output=home).suffix == ".md"
    assert CliRunner().invoke(export.app, [chat.id, "--format", "md"]).stdout.startswith("# Fix login")


def test_an_unnamed_chat_is_titled_by_its_first_words_as_far_as_the_export_has_them(cursor):
    chat = cursor.new_chat("/work/shop")
    chat.turn("Why is DB_PASSWORD=hunter2hunter2 refused?", "A typo")
    assert export_session(chat.id, format="markdown").startswith("# Why is DB_PASSWORD=\\[REDACTED\\] refused?\n")
    assert export_session(chat.id, format="markdown", omit=["content"]).startswith("# Untitled chat\n")


def test_a_partial_total_of_tokens_says_so(chat):
    chat.prompt("Go")
    chat.say("Done", tokenCount={"inputTokens": 70, "outputTokens": 7})
    chat.turn("Again", "Done")
    assert "**Tokens:** 77 (partial: 1 of 2 turns)" in export_session(chat.id, format="markdown")
    assert "77 tokens, partial: 1 of 2 turns" in export_session(chat.id, format="html")
