"""Times exports against loading the same chat, measures their memory, and weighs the viewer's first page.

python -m benchmarks.export [--no-huge]

Each is a whole process, but for the rows marked "call only", which leave out Python's start. Exits 1 past a limit.
"""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aiohttp
import pyrage

from benchmarks.history import HUGE, LOAD, THOUSAND_MESSAGES, Bench, Cost
from benchmarks.profile import Profile, generate
from bridge import LibraryConfig, export_session, get_session
from bridge.demo.cursor import ScriptedCursor
from bridge.history.export.options import FORMATS
from bridge.history.viewer.server import serve

TEN_THOUSAND_MESSAGES = 31_250  # bubbles
RATIO = 5  # without redaction
# Redaction reads every character, where loading only copies them. `benchmarks.redaction` holds it to its own limits.
REDACTED_RATIO = 8
PAGE_BYTES = 2_000_000


def write_edits(profile: Profile) -> str:
    """1,000 messages, 900 of which change a line of a 400-line file."""
    lines = [f"def handler_{n}(request): return respond(request, {n})\n" for n in range(400)]
    with ScriptedCursor(profile.user_dir) as cursor, cursor.batch():
        chat = cursor.new_chat(profile.workspaces[0], "Edits")
        for n in range(1000):
            if n % 10 == 0:
                chat.prompt("Go on", files=["src/handlers.py"])
                continue
            before = "".join(lines)
            lines[n * 7 % 400] = f"def handler_{n}(request): return retry(request, {n})\n"
            chat.say("The next handler retries too.")
            chat.edit_file("src/handlers.py", before, "".join(lines))
        chat.finish()
    return chat.id


def call_cost(work: Callable[[], object]) -> Cost:
    costs = []
    for _ in range(5):
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        costs.append(Cost(time.perf_counter() - wall, time.process_time() - cpu, 0))
    return min(costs)


def measure(bench: Bench, profile: Profile, chat_id: str, label: str) -> None:
    out = bench.folder / "out"
    baseline = bench.python("-c", LOAD, profile.user_dir, chat_id)
    bench.report(f"{label}: load", baseline, baseline)
    for format in FORMATS:
        words = "export", chat_id, "--format", format, "--output", str(out), "--force"
        cost = bench.command(profile, *words, runs=1 if format == "html" else 5)
        bench.report(f"{label}: {format}", cost, baseline, 0 if format == "html" else REDACTED_RATIO, 100)
        if format != "html":
            cost = bench.command(profile, *words, "--no-redact")
            bench.report(f"{label}: {format}, unredacted", cost, baseline, RATIO, 100)
    words = "export", chat_id, "--output", str(out), "--force"
    recipient = str(pyrage.x25519.Identity.generate().to_public())
    bench.report(f"{label}: to a recipient", bench.command(profile, *words, "--recipient", recipient), baseline, 0, 100)
    # No limit: the key's derivation is made to need much memory, and more of it on a faster machine.
    bench.report(f"{label}: to a passphrase", bench.command(profile, *words, "--encrypt", runs=1), baseline)
    config = LibraryConfig(profile.user_dir)
    baseline = call_cost(lambda: get_session(chat_id, config).messages)
    for redact in (True, False):
        cost = call_cost(partial(export_session, chat_id, config, output=out, force=True, redact=redact))
        bench.report(f"{label}: json, call only{'' if redact else ', unredacted'}", cost, baseline)


async def weigh_viewer(bench: Bench, profile: Profile, chat_id: str) -> None:
    config = LibraryConfig(profile.user_dir)
    async with serve(config) as address, aiohttp.ClientSession(raise_for_status=True) as client:
        for work, route in (("opens", "chat"), ("opens again", "chat"), ("turns a page of", "messages")):
            began = time.perf_counter()
            async with client.get(address.url + route, params={"id": chat_id, "start": 6000}) as response:
                size = len(await response.read())
            bench.has_failed |= size > PAGE_BYTES
            took, count = time.perf_counter() - began, get_session(chat_id, config).message_count
            print(f"the viewer {work} {count:,} messages: {took:.2f} s, {size / 1e3:,.0f} KB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure exports and the viewer.")
    parser.add_argument("--no-huge", action="store_true", help="skip the two large chats, which need 3 GB of disk")
    is_small = parser.parse_args().no_huge
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(HOME=folder, XDG_STATE_HOME=folder)  # for the audit log
        os.environ.update(CURSOR_BRIDGE_PASSPHRASE="correct horse")
        bench = Bench(Path(folder))
        sizes = [THOUSAND_MESSAGES] if is_small else [THOUSAND_MESSAGES, TEN_THOUSAND_MESSAGES, HUGE]
        profile = generate(bench.folder / "User", scale=0.002, workspaces=1, extra=sizes)
        print(f"{'':<44}{'wall s':>8}{'cpu s':>8}{'× wall':>8}{'× cpu':>8}{'MB':>7}  limit")
        measure(bench, profile, profile.extra_ids[0], "1,000 messages")
        measure(bench, profile, write_edits(profile), "900 edits")
        if not is_small:
            _, long_id, huge_id = profile.extra_ids
            baseline = bench.python("-c", LOAD, profile.user_dir, huge_id, runs=1)
            for format in FORMATS:
                words = "export", huge_id, "--format", format, "--output", str(bench.folder / "out"), "--force"
                bench.report(f"77,000 bubbles: {format}", bench.command(profile, *words, runs=1), baseline, 0, 300)
            asyncio.run(weigh_viewer(bench, profile, long_id))
    sys.exit(bench.has_failed)


if __name__ == "__main__":
    main()
