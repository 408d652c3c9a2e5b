import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.history.export.html import diff_rows, markdown_to_html, wrappable_name


def test_a_code_block_is_coloured_and_its_markup_stays_text():
    assert markdown_to_html("```sql\nSELECT 1\n```").startswith(
        '<pre><code class="language-sql"><span class="k">SELECT</span>'
    )
    assert '<span class="k">def</span>' in markdown_to_html("```12:20:src/app.py\ndef f(): ...\n```")
    assert markdown_to_html("```\n<pre onclick=x>\n```") == "<pre><code>&lt;pre onclick=x&gt;</code></pre>\n"


def test_only_web_links_are_links_and_tables_need_no_inline_style():
    assert 'href="https://a.example" rel="noreferrer noopener"' in markdown_to_html("[a](https://a.example)")
    assert "<a" not in markdown_to_html(
        "[a](file:///etc/passwd) [b](data:text/html,x) [c](../export) [d](JaVaScRiPt:x)"
    )
    assert '<td class="right">1</td>' in markdown_to_html("| n |\n|--:|\n| 1 |")


def test_a_diff_s_rows_are_numbered_from_each_hunk():
    rows = diff_rows("--- a/a\n+++ b/a\n@@ -7,2 +9,2 @@\n same\n--- old\n+<new>\n", "a")
    assert list(rows)[1:] == [("same", 9, "same"), ("del", 8, "-- old"), ("add", 10, "&lt;new&gt;")]


@given(
    st.lists(st.text("ab\"'#<!-/*\\ \t\r\x0c\x1b\ufeff\u2028", max_size=8), min_size=1, max_size=6),
    st.sampled_from(["a.py", "a.md", "a.html", "a.json", "a.sh-session", "a.robot", "a.rst", "a.yaml", "Makefile"]),
)
def test_colouring_never_loses_a_diff_s_line(lines, path):
    diff = "@@ -0,0 +1 @@\n" + "".join(f"+{line}\n" for line in lines)
    assert [row.number for row in diff_rows(diff, path)] == [None, *range(1, len(lines) + 1)]


@pytest.mark.parametrize(
    ("markdown", "shown"),
    [
        ("```12:14:/work/src/my app.py\nx\n```", "src/my app.py:12-14 x"),
        ("```1:2:<img src=x>.py\nx\n```", "<img src=x>.py:1-2 x"),
        ("[main.py](src/main.py) and [`a.py`](mdc:a.py)", "src/main.py and a.py"),
        ("[the **handler**](file:///work/a%20b.py#L3-L9)", "the handler a b.py:3-9"),
        ("[Makefile](Makefile) and [the build](Dockerfile:3-9)", "Makefile and the build Dockerfile:3-9"),
        ("Do [art](src/cart.py)", "Do art src/cart.py"),
        ("rows[0](x) and [top](#top)", "rows[0](x) and [top](#top)"),
        ("[note]: src/a.py", "[note]: src/a.py"),
        ("[site][1]\n\n[1]: https://a.example", "site"),
        ("- [ ] one\n- [x] *two*\n- three [x]", "☐ one ☑ two three [x]"),
    ],
)
def test_what_points_at_code_is_shown_as_its_file_and_lines(markdown, shown):
    html = markdown_to_html(markdown, "/work")
    assert html.striptags() == shown and "<img" not in html


def test_a_name_too_long_to_wrap_loses_its_middle():
    assert (
        wrappable_name("start/" + "x/" * 9000 + "<end>.py").striptags()
        == "start/" + "x/" * 47 + "…" + ("x/" * 99 + "<end>.py")[-199:]
    )
