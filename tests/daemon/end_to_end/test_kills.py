import pytest

from tests.simulators.rig import open_rig
from tests.simulators.soak import Soak
from tests.simulators.soak.headless import HeadlessSoak

pytestmark = [pytest.mark.slow, pytest.mark.real_limits]


@pytest.mark.timeout(480)
@pytest.mark.parametrize("route", ["desktop", "hook"])
async def test_kills_and_wakes_at_random_moments_lose_and_double_nothing(home, route):
    async with open_rig(home, desktop=route == "desktop") as rig:
        result = await Soak(rig, seed=7, chats=5, route=route).run(kills=5, posts=25, replies=10, wakes=3)
        print(rig.discord.describe(last=100), rig.log)
    assert result.faults == []
    assert result.wakes == {"DNS": 1, "a connection": 1, "an answer": 1}
    assert result.posts >= 40 and result.replies["✅"] >= 15


@pytest.mark.slow
async def test_kills_amid_headless_turns_and_continues_lose_double_and_falsely_tick_nothing(rig):
    result = await HeadlessSoak(rig, seed=1).run(kills=6)
    assert result.faults == [] and result.replies["✅"]
