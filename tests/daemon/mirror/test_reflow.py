"""What the agent wrote as text is seen as written, and what it wrote as markup is rendered."""

import subprocess
import sys

import pytest

from bridge.daemon.mirror.markdown import escape, guard_underscores, length, split
from bridge.daemon.mirror.markdown.reflow import for_discord
from tests.daemon.mirror.reader import read, visible

TEXT = [
    "a || b || c",
    "build/**/*.js",
    "src/**/*.js and lib/**/*.ts",
    "**/node_modules/**",
    "*.js,*.ts and *.*",
    "*_test.go and test_*.py",
    "foo_* and bar_*",
    "f(*args, **kwargs) and g(*args, **kwargs)",
    "handlers[name](*args, *more)",
    "2*3*4 and a**2 + b**2",
    "2 ** 3 ** 4",
    "(*p)->x + (*q)->y",
    "/* one */ and /* two */",
    "count(*) or count(*)",
    "~~x + ~~y",
    "my_class and class_ too",
    r"C:\Users\_me\.config\*.json",
    r"C:\*.txt",
    r"\\server\share\#1",
    r"D:\Übung\ä",
    r"^\d+\.\d+\$",
    r"s/\(a\)/b/",
    r"¯\_(ツ)_/¯",
    "std::thread::spawn",
    "<@123> <#456> <t:789:R>",
    "one ` tick",
    "____ and ____",
    "C#",
    "https://example.com/**/a_b and https://example.com/*",
]
PLACES = {
    "paragraph": "See {}",
    "heading": "## See {}",
    "deep heading": "#### {}",
    "item": "1. one\n   - {}",
    "quote": "> {}",
    "bold": "**See {} here**",
    "link": "[See {} here](https://example.com)",
    "grid": "| a |\n|-|\n| {} |",
    "first cell": "| a | b |\n|-|-|\n| {} | " + "wide " * 9 + "|",
    "table heading": "| a | {} | c |\n|-|-|-|\n| 1 | 2 | " + "wide " * 9 + "|",
}


@pytest.mark.parametrize("place", PLACES)
def test_text_that_looks_like_markup_is_seen_as_written(place):
    for text in TEXT:
        written = text.replace("|", r"\|") if "|-|" in PLACES[place] else text
        assert text in visible(for_discord(PLACES[place].format(written)))


@pytest.mark.parametrize("line", ["-# a comment", ">>> print(1)", ">>> a\n>>> b", "> >>> a", "#"])
def test_a_line_that_discord_would_take_for_a_block_is_seen_as_written(line):
    shown = for_discord(f"Before\n{line}\nAfter")
    assert visible(shown) == f"Before\n{line.removeprefix('> ')}\nAfter"
    assert read(shown)[-1] == ("After", ())


def test_trimming_a_message_uncovers_no_quote():
    assert [visible(part, "quote") for part in split(for_discord("\u00a0>>> a"))] == [""]


@pytest.mark.parametrize(
    ("written", "style", "words"),
    [
        ("a *b c* d", "italic", "b c"),
        ("a _b c_ d", "italic", "b c"),
        ("_snake_case_", "italic", "snake_case"),
        ("*2 * 3*", "italic", "2 * 3"),
        ("***both***", "italic", "both"),
        ("**_both_**", "bold", "both"),
        ("**a *b***", "bold", "a b"),
        ("**Note:**text", "bold", "Note:"),
        ("**yes**/**no**", "bold", "yesno"),
        ("**.env** and **src/**.", "bold", ".envsrc/"),
        ("**/api/users**", "bold", "/api/users"),
        ("**API**s", "bold", "API"),
        ("这是**重点**内容", "bold", "重点"),
        ("**`code`** and **(aside)**", "bold", "code(aside)"),
        ("**https://example.com/a**", "bold", "https://example.com/a"),
        ("> **two\n> lines**", "bold", "two\nlines"),
        ("**pass *args**", "bold", "pass *args"),
        ("https://example.com，`a b`", "code", "a b"),
        ("~~old~~ new", "struck", "old"),
    ],
)
def test_real_emphasis_is_rendered(written, style, words):
    assert visible(for_discord(written), style) == words


def test_emphasis_gives_way_to_code_that_would_end_it():
    assert for_discord("**Pass `**kwargs` on**") == "Pass `**kwargs` on"
    assert for_discord("#### `build/**/*.js`") == "`build/**/*.js`"


def test_what_was_escaped_is_not_escaped_again():
    title = r"1. *a* __b__ [c](d) <@1> C:\e\_f || `g` ~~h~~"
    assert visible(for_discord(f"**{escape(title)}**"), "bold") == title


def test_a_name_does_not_pair_with_an_underscore_in_later_code():
    (part,) = split(for_discord("Rename my_own_class.\n\n```py\nclass_ = 1\n```"))
    assert visible(part) == "Rename my_own_class.\n\nclass_ = 1"
    assert "".join(map(visible, split("a_b_c and `class_`", 18))) == "a_b_c andclass_"
    assert visible(guard_underscores(r"a_b `\_c` `d_`")) == r"a_b \_c d_"
    assert guard_underscores("snake_case and `other_case`") == "snake_case and `other_case`"


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("- one\n  ```py\n  x = 1\n- **two**\n\nAfter", "- one\n```py\nx = 1\n```\n- **two**\n\nAfter"),
        ("> ```\n> x\nAfter", "```\nx\n```\nAfter"),
        ("Run:\n      ```sh\n      a\n\n      b\n      ```\nAfter", "Run:\n```sh\na\n\nb\n```\nAfter"),
        ('```py\n"""\n    ```\n"""\n```', '```py\n"""\n    `\u200b`\u200b`\n"""\n```'),
        ("Run:\n\n    f(*a, *b)", "Run:\n\n```\nf(*a, *b)\n```"),
        ("```py title=app\nx\n```", "`py title=app`\n```py\nx\n```"),
        ("> a\n>\n> b", "> a\n> \n> b"),
        ("[1]: https://example.com 'Title'", "[1]: https://example.com 'Title'"),
        ("<details>\n#### Words\n</details>", "<details>\n**Words**\n</details>"),
        ('[a](https://example.com "Title")', "[a](https://example.com) (Title)"),
        ("![chart](data:image/png;base64," + "A" * 5000 + ") After", "chart After"),
        ("|a|b|\n|-|-|\n|1|2|3|4|", "```\na  b\n-  -----\n1  2|3|4\n```"),
        ("|a|b|\n|-|-|\n|`x || y`|z|", "```\na       b\n------  -\nx || y  z\n```"),
        ("|a|b|\n|-|-|\n|`<br>`|y<br>z|", "```\na     b\n----  ----\n<br>  y; z\n```"),
        ("|a|b|\n|-|-|\n|✅|c|", "```\na   b\n--  -\n✅  c\n```"),
        ("> |a|b|\n> |-|-|\n> |1|2|", "> -# a · b\n> - **1**: 2"),
    ],
    ids=lambda text: text[:20],
)
def test_blocks_keep_their_words_and_their_bounds(written, shown):
    assert for_discord(written) == shown


@pytest.mark.parametrize("mark", ["> ", "- ", "1. > "])
def test_nesting_past_the_parsers_limit_loses_nothing(mark):
    assert for_discord(f"{mark * 150}deep\n\nAfter").endswith("deep\n\nAfter")


def test_a_wide_table_with_many_short_rows_keeps_them_all():
    shown = for_discord("|h" * 300 + "|\n" + "|-" * 300 + "|\n" + "".join(f"|row{n}|\n" for n in range(400)))
    assert shown.splitlines()[1:] == [f"- h: **row{n}**" for n in range(400)]


def test_a_long_table_heading_is_given_once():
    heading = " ".join(f"word{n}" for n in range(3000))
    table = f"|a|{heading}|c|\n|-|-|-|\n" + "|1|2|3|\n" * 3000
    shown = for_discord(table)
    assert shown.count(heading) == 1
    assert len(shown) < 4 * len(table)


@pytest.mark.parametrize(("mark", "style"), [("**", "bold"), ("*", "italic"), ("~~", "struck"), ("`", "code")])
@pytest.mark.parametrize("words", ["word " * 99 + "end", "x" * 500, ("word " * 30 + "end\n> ") * 2 + "end"], ids=len)
def test_markup_longer_than_a_message_is_closed_and_reopened(mark, style, words):
    parts = split(f"> {mark}{words}{mark}", 200)
    assert all(length(part) <= 200 and visible(part, "quote") == visible(part) for part in parts)
    assert "".join("".join(visible(part, style).split()) for part in parts) == "".join(words.replace(">", "").split())


@pytest.mark.parametrize("start", ["# ", "-# ", "> ", ">>> "])
def test_a_cut_does_not_turn_the_middle_of_a_line_into_a_block(start):
    assert [visible(part) for part in split("x" * 40 + f" {start}rest", 40)] == ["x" * 40, f"{start}rest"]


def test_a_cut_does_not_part_a_backslash_from_its_mark():
    assert "".join(map(visible, split("a" + r"\*" * 50, 40))) == "a" + "*" * 50


def test_the_parser_is_loaded_only_to_reflow():
    check = "import sys, bridge.daemon.mirror.posts; print(*{'markdown_it', 'rich'} & set(sys.modules), end='')"
    assert subprocess.run([sys.executable, "-c", check], capture_output=True, check=True).stdout == b""
