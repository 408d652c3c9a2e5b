import pytest

from bridge.testing.soak import Soak


@pytest.mark.timeout(480)
async def test_kills_at_random_moments_lose_and_double_nothing(rig):
    result = await Soak(rig, seed=7, chats=4).run(kills=12, posts=120, replies=30)
    assert result.faults == []
    assert result.posts == 120 and result.replies["✅"] >= 20
