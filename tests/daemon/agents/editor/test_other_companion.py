"""A companion from another version of the bridge."""

import json
import os

from bridge.base import paths
from bridge.daemon.agents.editor.companion import OTHER_VERSION, Companion, companion_folder
from bridge.daemon.protocols import Outcome


async def test_an_older_companion_is_refused_with_the_fix(home):
    address = {"protocol": 1, "pid": os.getpid(), "socket": str(home / "old.sock"), "token": "t"}
    (paths.private_dir(companion_folder()) / "old.json").write_text(json.dumps(address))
    assert await Companion().window_for("/srv/shop", "create") == Outcome("unsent", OTHER_VERSION)
