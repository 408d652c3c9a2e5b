"""Brings one of the bridge's own SQLite files from an earlier format to today's, by numbered steps.

A file's `user_version` is the number of the last step that it has had. A released step never changes: add another.
"""

import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec


@dataclass(frozen=True, slots=True)
class FieldMoves:
    """Fields that are renamed, nested or dropped in the JSON records of one column."""

    table: str
    key: str  # the column that identifies a row
    column: str
    paths: Mapping[str, str | None]  # the new dotted path for each old one, or None to drop the field
    within: str = ""  # the path of the objects that `paths` start from; `*` is each item of a list or mapping

    def apply(self, record: object) -> None:
        """Move the fields in a decoded record. One that the record lacks is left to its default."""
        for root in _find_objects(record, self.within.split(".") if self.within else []):
            # All are taken out first, since a new path may begin with a name that an old field has.
            taken = []
            for old, new in self.paths.items():
                *parents, name = old.split(".")
                taken += [(new, parent.pop(name)) for parent in _find_objects(root, parents) if name in parent]
            for new, value in taken:
                if new is not None:
                    _set_field(root, new, value)


@dataclass(frozen=True, slots=True)
class Migration:
    """One step from a format to the next. Its statements run first, and so see the old field names."""

    number: int
    name: str
    statements: Sequence[str] = ()
    moves: Sequence[FieldMoves] = ()


def migrate(connection: sqlite3.Connection, steps: Sequence[Migration], **parameters: object) -> None:
    """Run the steps that a file has not had, all or none. `parameters` fill the `:names` in their statements."""
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version >= len(steps):
        return
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for step in steps[version:]:
            for statement in step.statements:
                connection.execute(statement, parameters)
            for moves in step.moves:
                _rewrite_rows(connection, moves)
            connection.execute(f"PRAGMA user_version = {step.number}")


def upgrade_record(raw: bytes, steps: Sequence[Migration], table: str, column: str) -> bytes:
    """Return a record as the field moves of these steps would leave it, for a reader that must not write."""
    wanted = [moves for step in steps for moves in step.moves if (moves.table, moves.column) == (table, column)]
    if not wanted:
        return raw
    record = msgspec.json.decode(raw)
    for moves in wanted:
        moves.apply(record)
    return msgspec.json.encode(record)


def _rewrite_rows(connection: sqlite3.Connection, moves: FieldMoves) -> None:
    """Apply the moves to each row in turn, so that a large table is never in memory. Text stays text."""
    table, key, column = moves.table, moves.key, moves.column
    for row_key in connection.execute(f"SELECT {key} FROM {table} WHERE {column} NOT NULL").fetchall():
        (old,) = connection.execute(f"SELECT {column} FROM {table} WHERE {key} = ?", row_key).fetchone()
        record = msgspec.json.decode(old)
        moves.apply(record)
        encoded = msgspec.json.encode(record)
        new = encoded.decode() if isinstance(old, str) else encoded
        if new != old:
            connection.execute(f"UPDATE {table} SET {column} = ? WHERE {key} = ?", (new, *row_key))


def _find_objects(value: object, path: Sequence[str]) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects at a path."""
    if not path:
        if isinstance(value, dict):
            yield value
    elif isinstance(value, dict):
        for child in value.values() if path[0] == "*" else [value.get(path[0])]:
            yield from _find_objects(child, path[1:])
    elif isinstance(value, list) and path[0] == "*":
        for child in value:
            yield from _find_objects(child, path[1:])


def _set_field(record: dict[str, Any], path: str, value: object) -> None:
    *parents, name = path.split(".")
    for parent in parents:
        record = record.setdefault(parent, {})
    record[name] = value
