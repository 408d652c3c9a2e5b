"""No stored field changes without a migration step that accounts for it."""

import json

import pytest

from tests.daemon.store.stored_fields import MIGRATIONS, describe_format, format_file

pytestmark = pytest.mark.parametrize("database", MIGRATIONS)


def read_format(database, step):
    return json.loads(format_file(database, step).read_text(encoding="utf-8"))


def list_fields(record, path=""):
    """Return each path with each thing that its value can be."""
    if isinstance(record, str):
        return {f"{path}: {option}" for option in record.split(" | ")}
    children = record.items() if isinstance(record, dict) else enumerate(record)
    return {field for name, child in children for field in list_fields(child, f"{path}/{name}")}


def test_steps_are_numbered_in_order(database):
    numbers = [step.number for step in MIGRATIONS[database]]
    assert numbers == list(range(1, len(numbers) + 1))


def test_stored_fields_are_those_of_the_last_step(database):
    recorded = list_fields(read_format(database, len(MIGRATIONS[database])))
    assert list_fields(describe_format(database)) == recorded, "Add a migration step: see stored_fields.py."


def test_each_step_carries_every_earlier_field_over(database):
    for step in MIGRATIONS[database][1:]:
        records = read_format(database, step.number - 1)
        for moves in step.moves:
            moves.apply(records[f"{moves.table}.{moves.column}"])
        lost = list_fields(records) - list_fields(read_format(database, step.number))
        assert not lost, f"Step {step.number} must move or drop these."
