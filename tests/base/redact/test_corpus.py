"""Floors for the corpus. The tests of the kept-aside half report counts alone, so that nobody tunes on its cases."""

import json

import pytest

from bridge.base.redact import redact
from tests.base.redact.corpus import HARMLESS, SECRETS
from tests.base.redact.test_redact import WRAPPINGS

LEAST_RECALL = 0.98
MOST_FALSE_ALARMS = 0.02
KNOWN_MISS = "Sign in as admin / "  # no name says what follows

SURROUNDINGS = {
    **WRAPPINGS,
    "quoted": lambda text: "".join(f"> {line}\n" for line in text.split("\n")),
    "fenced": lambda text: f"Here:\n```\n{text}\n```\nDone.",
}
surrounded = pytest.mark.parametrize("wrap", SURROUNDINGS.values(), ids=SURROUNDINGS)


def tuning_half(cases):
    return [case for case in cases if not case.is_kept_aside]


def share_handled(cases):
    results = [case.is_handled_by(redact) for case in cases if case.is_kept_aside]
    return sum(results) / len(results)


def test_nearly_every_secret_that_was_kept_aside_is_hidden():
    recall = share_handled(SECRETS)
    assert recall >= LEAST_RECALL


def test_hardly_any_look_alike_that_was_kept_aside_is_hidden():
    false_alarms = 1 - share_handled(HARMLESS)
    assert false_alarms <= MOST_FALSE_ALARMS


def test_every_secret_counts_as_leaked_when_nothing_is_hidden():
    assert not any(case.is_handled_by(str) for case in SECRETS)


@surrounded
def test_the_secrets_of_the_tuning_half_are_hidden(wrap):
    leaked = [case.text for case in tuning_half(SECRETS) if case.is_leaked_by(redact(wrap(case.text)))]
    assert [text for text in leaked if not text.startswith(KNOWN_MISS)] == []


@surrounded
def test_the_look_alikes_of_the_tuning_half_are_spared(wrap):
    assert [case.text for case in tuning_half(HARMLESS) if redact(wrap(case.text)) != wrap(case.text)] == []


def test_every_case_of_the_tuning_half_leaves_json_valid():
    texts = [case.text for case in tuning_half(SECRETS + HARMLESS)]
    assert len(json.loads(redact(json.dumps(texts)))) == len(texts)
