"""What Cursor runs on a remote host: the usual hooks, pointed at the relay. It keeps to Python 3.8, like them."""

import os
import sys
from binascii import crc32


def find_state_dir(folder: str) -> str:
    """Each machine has its own, since those of a cluster share one home folder, and a socket works on only one."""
    return os.path.join(folder, f"{crc32(os.fsencode(os.uname().nodename)):08x}")


def main(role: str, option: str, folder: str) -> int:
    sys.path.insert(0, folder)
    arguments = [option, find_state_dir(folder)]
    if role == "steer":
        from bridge.editor import steer

        return steer.main(arguments)
    if role == "witness":
        from bridge.editor import witness

        return witness.main(arguments)
    from bridge.editor import hook

    hook.main(arguments, is_relayed=True)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
