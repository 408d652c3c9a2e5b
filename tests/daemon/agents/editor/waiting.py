import asyncio


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not condition():
            await asyncio.sleep(0.01)


def reachable_until(hooks, chat_id):
    """Return when the chat's waiting hook is expected to leave, or None if none waits."""
    waiter = hooks.waits.find(chat_id)
    return hooks.waits.predict_end(waiter) if waiter else None
