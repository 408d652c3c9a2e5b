"""python -m tests.released.describe FILE, with an empty folder as HOME. `releases.run_in` sees to that."""

import asyncio
import sys
from pathlib import Path

from tests.released.describe import command_line, config, daemon, history, python_names, viewer
from tests.released.surface import to_text

PARTS = (python_names, config, command_line, history, viewer)

if __name__ == "__main__":
    file = Path(sys.argv[1])
    surface = {name: facts for part in PARTS for name, facts in part.describe()}
    file.write_text(to_text(surface | asyncio.run(daemon.describe())), encoding="utf-8")
