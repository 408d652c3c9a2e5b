"""A program written against a release keeps working. `releases.py` says how to keep another release."""

import json
import sys

from tests.released.releases import RELEASES, ROOT, run_in
from tests.released.surface import find_breaks

# Each break that was made on purpose, with its reason. One that has been mended must be taken out.
ACCEPTED_BREAKS = {
    "testing > bridge.testing.discord.LoopbackDiscord > () > rate_limits: default was False, and is now True": (
        "With the limits off, tests hid a client option that made each new thread wait five minutes."
    ),
    "config > delivery > hook_wait_minutes: default was 55, and is now 720": (
        "A chat should still take a reply the next morning. A config that names a value keeps it."
    ),
}


def test_today_offers_all_that_each_release_did(tmp_path):
    run_in(ROOT, sys.executable, "describe", tmp_path / "surface.json")
    today = json.loads((tmp_path / "surface.json").read_bytes())
    breaks = {
        sentence: release.name
        for release in RELEASES
        for sentence in find_breaks(json.loads((release / "surface.json").read_bytes()), today)
    }
    unplanned = [f"since {release}, {each}" for each, release in breaks.items() if each not in ACCEPTED_BREAKS]
    assert not unplanned, "\n".join(["This would break users' programs:", *unplanned])
    assert breaks.keys() == ACCEPTED_BREAKS.keys()
