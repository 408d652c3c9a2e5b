"""When an answer ends by asking, and which question a reply was written at."""

from dataclasses import replace

import pytest

from bridge.daemon.mirror.binding import Asked
from bridge.daemon.mirror.progress import find_closing_question
from bridge.daemon.replies.questions import find_question_seen
from bridge.daemon.workers import Timings

LONG = "The handler now retries the query until the cache has a token, and the tests cover both ways through. " * 2


@pytest.mark.parametrize(
    ("answer", "question"),
    [
        ("Done.\n\nShall I push?", "Shall I push?"),
        ("Done. **Shall I push?**", "Done. **Shall I push?**"),
        ("Shall I push?\n\nLet me know.", "Shall I push?"),
        (f"Which one?\n\n1. Redis. {LONG}\n2. SQLite. {LONG}", "Which one?"),
        (f"Which one?\n- **A)** Redis\n  {LONG}\n- **B)** SQLite", "Which one?"),
        (f"Two things:\n1. Which port? {LONG}", f"1. Which port? {LONG}".strip()),
        (f"Run this?\n```sh\n{LONG}\n```", "Run this?"),
        ("Shall I use https://example.com/docs?", "Shall I use https://example.com/docs?"),
        ("Shall I delete `build/`?", "Shall I delete `build/`?"),
        ("プッシュしますか？", "プッシュしますか？"),
        ("Let me know if you'd like me to drop it.", "Let me know if you'd like me to drop it."),
        ("Dois-je le pousser ?", "Dois-je le pousser ?"),
        ("Please confirm before I go on.", "Please confirm before I go on."),
        ("Done. Let me know if you need anything else.", ""),
        (f"Why did it fail?\n\n{LONG}", ""),
        (f"Why did it fail? {LONG}", ""),
        ("It is now `a ? b : c`.", ""),
        ("Use user?.name or a ?? b.", ""),
        ("See https://example.com/?q=1", ""),
        ("Done:\n```sql\nSELECT * FROM t WHERE id = ?\n```", ""),
        ("", ""),
    ],
)
def test_answer_ends_by_asking(answer, question):
    assert find_closing_question(answer) == question


OPEN = Asked("q", "", "prompt", items=("prose", "notice"))
SETTLED = Asked("q", "", "prompt", items=("prose", "notice"), settled_at=1000)
APPROVED = replace(SETTLED, is_approval=True)
UNSEEN = Asked("next", "", "prompt", items=("later",))


@pytest.mark.parametrize(
    ("asked", "above", "written_at", "now", "seen"),
    [
        pytest.param([OPEN], ["prose"], 900, 900, "q", id="under the question"),
        pytest.param([OPEN], ["aside", "notice"], 900, 900, "q", id="further down, while it is open"),
        pytest.param([OPEN], ["progress"], 900, 900, "", id="above the question"),
        pytest.param([OPEN], [], 900, 900, "", id="in an empty thread"),
        pytest.param([SETTLED, UNSEEN], ["notice"], 900, 1001, "q", id="before it was settled"),
        pytest.param([SETTLED], ["notice"], 1010, 1010, "q", id="typed while it was being settled"),
        pytest.param([SETTLED], ["notice"], 2000, 2000, "", id="long after the thread showed it settled"),
        pytest.param([SETTLED], ["notice"], 2000, 3000, "q", id="in an outage, when the thread could not show that"),
        pytest.param([SETTLED], ["prompt", "notice"], 1010, 1010, "q", id="typed while the desk's answer came"),
        pytest.param([SETTLED], ["prompt", "notice"], 2000, 3000, "", id="long after the desk's answer"),
        pytest.param([SETTLED], ["finished:x", "notice"], 1010, 1010, "", id="under the next turn's ending"),
        pytest.param([APPROVED], ["notice"], 999, 1001, "q", id="just before an approval"),
        pytest.param([APPROVED], ["notice"], 1001, 1001, "", id="just after an approval"),
        pytest.param([], ["subagent:x"], 9, 9, "subagent:x", id="under a subagent's approval"),
        pytest.param([], ["progress:x", "subagent:x"], 9, 9, "subagent:x", id="and under the progress below that"),
    ],
)
def test_question_that_a_reply_was_written_at(asked, above, written_at, now, seen):
    assert find_question_seen(asked, above, written_at, now, Timings()) == seen
