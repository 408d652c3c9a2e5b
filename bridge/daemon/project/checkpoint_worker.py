"""The process that does jobs on the stores of checkpoints, for `Checkpoints`."""

import errno
import gc
import os
from collections.abc import Callable
from typing import Any

from bridge.base.processes import serve_calls
from bridge.daemon.project.checkpoint_git import DISK_FULL
from bridge.errors import BridgeError

UNWRITABLE = "The checkpoint cannot be written ({cause}). Check that you own the bridge's state folder."


def _run_job(job: Callable[..., object], args: tuple[object, ...], kwargs: dict[str, Any]) -> object:
    """Call a function of ours. Only its own module has been loaded, since taking a checkpoint races an agent."""
    try:
        return job(*args, **kwargs)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise BridgeError(DISK_FULL) from None
        raise BridgeError(UNWRITABLE.format(cause=error.strerror)) from None
    finally:
        gc.collect(0)


if __name__ == "__main__":
    os.umask(0o077)
    gc.disable()  # or much of a job would go on scanning its lists of files
    serve_calls(_run_job)
    os._exit(0)  # its caller waits for this, and nothing is left to close
