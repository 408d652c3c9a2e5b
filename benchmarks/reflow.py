"""Times the reflowing and splitting of hostile Markdown, at two sizes, against ordinary prose in the same run.

python -m benchmarks.reflow

Times are CPU time, the best of three, at the larger size, and leave out redaction. Growth is the cost of a character
at the larger size over that at the smaller, so 1 is linear. Exits 1 past a limit.
"""

import sys
from collections.abc import Callable
from unittest import mock

from benchmarks.cpu_time import measure_cpu
from bridge.daemon.mirror import posts
from bridge.daemon.mirror.markdown import split
from bridge.daemon.mirror.markdown.reflow import for_discord

SMALL, LARGE = 50_000, 500_000  # characters, for `posts_for`
WHOLE_SMALL, WHOLE_LARGE = 50_000, 200_000  # for reflowing and splitting a whole text
MOST_GROWTH = 2  # of the whole text's cost per character, from the small size to the large
MOST_TIMES_PROSE = 0.4  # for `posts_for` at the large size, against reflowing and splitting as much prose
MOST_EXPANSION = 40  # characters out for each one in
PROSE = "The **parser** now reads `config.toml` once, and [the docs](https://example.com) say so.\n\n- One\n- Two\n\n"


def repeat(unit: str, before: str = "") -> Callable[[int], str]:
    return lambda size: before + unit * (size // len(unit))


SHAPES: dict[str, Callable[[int], str]] = {
    "prose": repeat(PROSE),
    "long table heading": lambda size: f"|a|{'word ' * (size // 10)}|c|\n|-|-|-|\n" + "|1|2|3|\n" * (size // 16),
    "longest repeated labels": repeat("|1" * 9 + "|\n", f"|{'h' * 60}" * 9 + "|\n" + "|-" * 9 + "|\n"),
    "wide tables, short rows": repeat("|h" * 250 + "|\n" + "|-" * 250 + "|\n" + "|a\n" * 250 + "\n"),
    "marks in cells": repeat("*|_\n", "a|b\n-|-\n"),
    "padded table": repeat("|a" + " " * 3000 + "|\n", "|a|\n|-|\n"),
    "tiny tables": repeat("a|\n-|\n\n"),
    "blank lines": repeat("\n", "- - - - - - - - - a"),
    "spaces": lambda size: "- " * 12 + " " * min(size, 79_000) + "a" + " " * size,
    "inline image": repeat("A", "![a](data:image/png;base64,"),
    "short lines": repeat("a\n"),
    "list items": repeat("-\n"),
    "nested lists": repeat("- " * 12 + "a\n"),
    "nested quotes": repeat(">" * 19 + "a\n"),
    "interrupted quotes": repeat("> # a\nb\n"),
    "fences": repeat("```\n"),
    "one long code line": repeat("a ", "```\n"),
    "emphasis": repeat("*a* "),
    "unclosed emphasis": repeat("*a **b _c ~~d "),
    "underscores": repeat("a_"),
    "unclosed code": repeat("\\`` "),
    "backslashes": repeat("\\"),
    "brackets": repeat("["),
    "unclosed links": repeat("[](a"),
    "empty links": repeat("[](#)"),
    "emoji": repeat("😀"),
}


def convert_whole(text: str) -> list[str]:
    return split(for_discord(text))


def main() -> int:
    baseline = measure_cpu(convert_whole, SHAPES["prose"](LARGE))
    print(f"Reflowing and splitting {LARGE:,} characters of prose takes {baseline * 1000:.0f} ms.\n")
    print(f"{'':26}{'posts_for':>10}{'× prose':>9}{'× small':>8}{'whole text':>12}{'growth':>8}{'out/in':>8}")
    failures = 0
    for name, shape in SHAPES.items():
        small, large = shape(WHOLE_SMALL), shape(WHOLE_LARGE)
        with mock.patch.object(posts, "redact", str):
            post_small, post_large = (measure_cpu(posts.posts_for, shape(size)) for size in (SMALL, LARGE))
        whole_small, whole_large = (measure_cpu(convert_whole, text) for text in (small, large))
        growth = whole_large / len(large) / (whole_small / len(small))
        expansion = len(for_discord(small)) / len(small)
        is_over = growth > MOST_GROWTH or post_large > MOST_TIMES_PROSE * baseline or expansion > MOST_EXPANSION
        failures += is_over
        print(
            f"{name:26}{post_large * 1000:7.0f} ms{post_large / baseline:9.2f}{post_large / post_small:8.1f}"
            f"{whole_large * 1000:9.0f} ms{growth:8.1f}{expansion:8.1f}{'  OVER' * is_over}",
            flush=True,
        )
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
