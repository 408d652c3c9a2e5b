"""Steps that the tests of real agents share."""

from tests.daemon.agents.acp.rigging import new_chat, start

START_TIMEOUT = 90  # on a busy machine, an agent takes longer to start than the rig's usual waits allow


async def wait_until_prompted(rig, model, prompt):
    """Wait for an agent to start and pass `prompt` to its model."""
    await rig.discord.until(lambda: model.requests and prompt in model.conversation, START_TIMEOUT)


async def start_chat(rig, model, prompt, *steps, **options):
    """Start the daemon and a chat with `/new`, whose model plays `steps`. Return the chat's thread."""
    model.script(prompt, *steps)
    await start(rig)
    thread = await new_chat(rig, prompt, **options)
    await wait_until_prompted(rig, model, prompt)
    return thread
