"""Replies over three chats in a real VS Code, through the real daemon. Exits 1 unless every one lands as it should.

Run from the checkout: python -m benchmarks.paste [COUNT]
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from tests.conftest import OUTSIDE
from tests.daemon.agents.paste.desktop import screens
from tests.daemon.agents.paste.desktop.whole_way import reply_to_three_chats
from tests.simulators.rig import open_rig


async def main(count: int) -> int:
    with tempfile.TemporaryDirectory(prefix="cb-", dir="/tmp", ignore_cleanup_errors=True) as home:
        for name in [name for name in os.environ if name.startswith(OUTSIDE)]:
            del os.environ[name]
        os.environ["HOME"] = home
        async with screens.x11() as display, open_rig(Path(home), desktop=False) as rig:
            os.environ.update(display)
            tally = await reply_to_three_chats(rig, count)
    exact = sum(
        tally.submitted.get(chat, []).count(text) == 1 for chat in tally.written for text in tally.written[chat]
    )
    print(f"in the right chat, exactly, once  {exact} of {count}")
    print(f"submitted in all                  {sum(map(len, tally.submitted.values()))}")
    print(f"edits to the open file            {len(tally.file_edits)}")
    print(f"seconds for each reply            {tally.seconds / count:.2f}")
    return int(tally.submitted != tally.written or bool(tally.file_edits))


if __name__ == "__main__":
    sys.exit(asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 100)))
