"""An archive leaves only if everything in it could."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile

import pytest

from bridge.daemon.project import reading
from bridge.daemon.project.reading import fetch_file
from tests.daemon.agents.acp.rigging import make_repository
from tests.daemon.discord.using import TOKEN
from tests.daemon.project.projects import PNG, make_project, places_of
from tests.daemon.project.test_reading import refusal


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def tarred(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return packed.getvalue()


PACKERS = {
    "zip": zipped,
    "tar": tarred,
    "tar.gz": lambda files: gzip.compress(tarred(files)),
    "tar.bz2": lambda files: bz2.compress(tarred(files)),
    "tar.xz": lambda files: lzma.compress(tarred(files)),
    "nested": lambda files: zipped({"inner.tgz": gzip.compress(tarred(files))}),
    "after a script": lambda files: b"#!/bin/sh\n" + zipped(files),
}


@pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)
@pytest.mark.first_case_quick
def test_an_archive_is_judged_by_its_members_names_and_text(home, pack):
    project = make_project(home, {".gitattributes": "vault/** filter=crypt\n"})
    make_repository(project)
    exclude = [str(project / "payroll"), str(home / "code/client")]

    def refuse(name, data=b"x"):
        (project / "out").write_bytes(pack({"a.py": b"a = 1", name: data}))
        return refusal(project, "out", exclude=exclude)

    for name in ("conf/.env", "shop/.git/config", "vault/prod.yml"):
        assert refuse(name) == reading.HOLDS_PRIVATE.format(name=f"`{name}`")
    for name in ("payroll/a.csv", "shop-1.0/payroll/a.csv", "client/a.py", f"{project}/payroll/a.csv"[1:]):
        assert refuse(name) == reading.HOLDS_EXCLUDED
    assert refuse("log.txt", f"key {TOKEN}".encode()) == reading.MEMBER_HOLDS_SECRET.format(name="`log.txt`")
    harmless = pack({"a.py": b"a = 1", "logo.png": PNG, ".env.example": b"PORT=1"})
    (project / "out").write_bytes(harmless)
    assert fetch_file(places_of(project, exclude=exclude), "out").data == harmless


def test_a_compressed_file_is_judged_by_the_name_that_it_had(home):
    packed = io.BytesIO()
    with gzip.GzipFile(".env", "wb", fileobj=packed) as file:
        file.write(b"A=1")
    assert "`.env`" in refusal(make_project(home, {"out.gz": packed.getvalue()}), "out.gz")


def test_an_archive_that_cannot_be_judged_is_refused(home):
    whole = zipped({"a.py": b"a = 1"})
    encrypted = bytearray(whole)
    encrypted[whole.index(b"PK\1\2") + 8] |= 1
    files = {
        "cut.zip": whole[:40],
        "cut.gz": gzip.compress(b"a = 1")[:-9],
        "encrypted.zip": bytes(encrypted),
        "lzma.zip": zipped({"a.py": b"a = 1"}, zipfile.ZIP_LZMA),
        "a.7z": b"7z\xbc\xaf\x27\x1c\0\4",
        "a.zst": b"\x28\xb5\x2f\xfd\0",
    }
    project = make_project(home, files)
    assert {refusal(project, name) for name in files} == {reading.UNREADABLE_ARCHIVE}


def test_an_archive_past_a_limit_is_refused(home, monkeypatch):
    monkeypatch.setattr(reading, "MAX_UNPACKED_BYTES", 1000)
    monkeypatch.setattr(reading, "MAX_MEMBERS", 10)
    deep = b"a"
    for _ in range(reading.MAX_NESTING + 1):
        deep = gzip.compress(deep)
    files = {"big": zipped({"a": b"a" * 600, "b": b"b" * 600}), "many": zipped(dict.fromkeys("abcdefghijk", b""))}
    project = make_project(home, files | {"deep": deep})
    assert {refusal(project, name) for name in (*files, "deep")} == {reading.ARCHIVE_TOO_LARGE}
