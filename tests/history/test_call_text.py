import json

import pytest

from bridge.base.model import ToolUse
from bridge.history.folding import call_text

OPTIONS = [{"id": "pg", "label": "Postgres"}, {"id": "my", "label": "MySQL"}]
QUESTIONS = [{"id": "db", "prompt": "Which?", "options": OPTIONS}, {"id": "why", "prompt": "Why?"}]
ASKED = "Which?\n- Postgres\n- MySQL"


def told(kind, params, result):
    stored = json.dumps(result) if isinstance(result, dict) else result
    return call_text(ToolUse("1", kind, kind, "completed", params=params, result=stored))


@pytest.mark.parametrize(
    ("result", "ending"),
    [
        (
            {
                "answers": [
                    {"questionId": "why", "freeformText": "Habit"},
                    {"questionId": "db", "selectedOptionIds": ["my", "pg"], "freeformText": "or SQLite"},
                ]
            },
            "Answer: MySQL; Postgres; or SQLite\n\nWhy?\n\nAnswer: Habit",
        ),
        ({"answers": [{"questionId": "db", "selectedOptionIds": []}]}, "Skipped.\n\nWhy?"),
        ({"answers": [{"questionId": "other", "selectedOptionIds": ["x"]}]}, "Why?\n\nAnswer: x"),
        ("The user chose Postgres.", "Why?\n\nAnswer: The user chose Postgres."),
        ({"answers": []}, "Why?"),
        (None, "Why?"),
    ],
)
def test_an_answer_follows_its_question_in_the_words_that_the_user_saw(result, ending):
    assert told("question", {"questions": QUESTIONS}, result) == f"{ASKED}\n\n{ending}"


def test_an_update_of_the_to_dos_shows_the_whole_list():
    whole = [{"id": "1", "content": "Write", "status": "completed"}, {"id": "2", "content": "Test"}]
    assert told("todo", {"merge": True}, {"finalTodos": whole}) == "☑ Write  \n☐ Test"
    assert told("todo", {"todos": [{"id": "write-docs", "status": "in_progress"}]}, None) == "◐ write-docs"
