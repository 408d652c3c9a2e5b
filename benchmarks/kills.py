"""The long run of crashes and wakes: python -m benchmarks.kills [--kills N] [--wakes N] [--seed N] [--route NAME]."""

import argparse
import asyncio
import sys
import tempfile
import time
from pathlib import Path

from tests.simulators.rig import open_rig
from tests.simulators.soak import Soak
from tests.simulators.soak.headless import HeadlessSoak

ROUTES = ("desktop", "hook", "headless")


async def soak(route: str, kills: int, wakes: int, seed: int) -> bool:
    """Returns whether every promise held."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as home:
        async with open_rig(Path(home), desktop=route == "desktop") as rig:
            if route == "headless":
                result = await HeadlessSoak(rig, seed).run(kills)
            else:
                result = await Soak(rig, seed, 12, route).run(kills, 10 * kills, kills * 5 // 2, wakes)
            if result.faults:
                with tempfile.NamedTemporaryFile("w", prefix="kills-", suffix=".log", delete=False) as kept:
                    kept.write(f"{rig.discord.describe(last=1000)}\n\n{rig.log}")
                result.faults.append(f"The threads and the daemon's log are in {kept.name}.")
    print(f"{route}: {kills} kills and {result.wakes.total()} wakes in {time.monotonic() - began:.0f} s")
    print(f"  {result.posts} lines; replies {dict(result.replies)}; wakes met requests awaiting {dict(result.wakes)}")
    for line in result.faults or ["None lost, doubled, out of order, in the wrong chat or falsely ticked."]:
        print(f"  {line}", flush=True)
    return not result.faults


async def main(kills: int, wakes: int, seed: int, route: str | None) -> int:
    return not all([await soak(each, kills, wakes, seed) for each in ([route] if route else ROUTES)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=40, help="for each route")
    parser.add_argument("--wakes", type=int, default=6, help="for each route")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--route", choices=ROUTES, help="only this one")
    sys.exit(asyncio.run(main(**vars(parser.parse_args()))))
