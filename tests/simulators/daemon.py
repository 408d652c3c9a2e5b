"""The real daemon with other waits than the usual ones: python -m tests.simulators.daemon CONFIG TIMINGS_JSON."""

import json
import sys
from pathlib import Path

from bridge.daemon import app
from bridge.daemon.logs import start_logging
from bridge.daemon.settings.loading import ConfigWatch, load_settings
from bridge.daemon.workers import Timings

if __name__ == "__main__":
    settings = load_settings(Path(sys.argv[1]))
    start_logging(settings.discord.token.get_secret_value(), is_verbose=True)
    app.run(settings, Timings(**json.loads(sys.argv[2])), ConfigWatch(Path(sys.argv[1])))
