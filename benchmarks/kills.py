"""The long crash run: python -m benchmarks.kills [--kills N] [--seed N]."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from bridge.testing.rig import open_rig
from bridge.testing.soak import Soak


async def main(kills: int, seed: int) -> int:
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        async with open_rig(Path(home)) as rig:
            result = await Soak(rig, seed, chats=20).run(kills, posts=10 * kills, replies=kills * 5 // 2)
    print(f"{kills} kills in {time.monotonic() - began:.0f} s; {result.posts} posts; replies {dict(result.replies)}")
    print(*result.faults or ["None lost, doubled, out of order or in the wrong chat."], sep="\n")
    return bool(result.faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
