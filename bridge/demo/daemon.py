"""The demo's daemon: python -m bridge.demo.daemon CONFIG [CHAT_ID...]. Its home is the config's folder."""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from bridge.base import paths
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon import app
from bridge.daemon.logs import start_logging
from bridge.daemon.mirror.binding import Binding, Mirror, MirrorNotice, MirrorPosition, thread_title
from bridge.daemon.protocols import last_turn, written_bubbles
from bridge.daemon.settings import Settings
from bridge.daemon.settings.loading import load_settings
from bridge.daemon.store.database import AWAY, HAS_ADOPTED
from bridge.daemon.store.store import open_store
from bridge.daemon.workers import Timings

SCRIPTED = Timings(debounce=1, progress_every=1, explain_after=1)  # a script's turn never ends falsely


async def _prepare(settings: Settings, chat_ids: Sequence[str]) -> None:
    """Bind old chats in the daemon's store, since it would otherwise leave them alone."""
    async with open_store(paths.store_file()) as store:
        await store.facts.set(AWAY, "1")  # so the real desktop is never asked
        await store.facts.set(HAS_ADOPTED, "1")
        with closing(LiveReader(settings.cursor.data_path)) as reader:
            for chat_id in chat_ids:
                if (view := reader.view(chat_id)) and view.prompts:
                    title = thread_title(
                        view.head, "".join(bubble.text for bubble in written_bubbles(last_turn(view)[:1]))
                    )
                    mirror = Mirror(MirrorPosition(floor=view.prompts[-1][0]), notice=MirrorNotice(skips_ending=True))
                    channel_id = settings.discord.channel_id
                    await store.bindings.add(Binding(chat_id, channel_id, title, view.head.workspace, mirror=mirror))


def _end_with_the_demo() -> None:
    os.read(0, 1)  # the pipe closes however the demo dies
    os._exit(0)


if __name__ == "__main__":
    config = Path(sys.argv[1])
    if not paths.state_dir().is_relative_to(config.parent):
        sys.exit(f"The demo would have used {paths.state_dir()}, which is not its own.")
    threading.Thread(target=_end_with_the_demo, daemon=True).start()
    settings = load_settings(config)
    start_logging(settings.discord.token.get_secret_value(), is_verbose=False)
    asyncio.run(_prepare(settings, sys.argv[2:]))
    app.run(settings, SCRIPTED if settings.delivery.routes else Timings())
