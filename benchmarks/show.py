"""Times `show` at a terminal against the same command piped, on chats of 0.2 MB and 2 MB.

python -m benchmarks.show

Each is a whole process, in CPU time. Exits 1 past a limit.
"""

import os
import random
import resource
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import pexpect

from bridge.demo.cursor import ScriptedCursor
from bridge.demo.cursor.chat import ScriptedChat

SMALL, LARGE = 200_000, 2_000_000  # characters
MOST_TIMES_PIPED = 6
MOST_GROWTH = 10  # ten times the text may take ten times as long
RUNS = 3
WORDS = ["the", "cart", "request", "handler", "retries", "when", "a", "row", "lock", "is", "held", "by", "checkout"]


def sentence(chance: random.Random, length: int = 14) -> str:
    return " ".join(chance.choices(WORDS, k=length))


def code(chance: random.Random, lines: int) -> str:
    return "".join(f"def step_{chance.randrange(9999)}(cart): return cart.total('net') * 2\n" for _ in range(lines))


def reply(chance: random.Random) -> str:
    points = "".join(f"- **{sentence(chance, 2)}**: {sentence(chance)} `cart.py`\n" for _ in range(4))
    table = "| Step | Why |\n|---|---|\n" + "".join(f"| {n} | {sentence(chance, 5)} |\n" for n in range(3))
    cited = f"```12:16:src/cart.py\n{code(chance, 5)}```"
    return f"## {sentence(chance, 3)}\n\n{sentence(chance, 70)}\n\n{points}\n{cited}\n\n{table}"


def write_turns(chat: ScriptedChat, chance: random.Random, size: int) -> None:
    while size > 0:
        prompt, thought, answer, added = sentence(chance), sentence(chance, 60), reply(chance), code(chance, 6)
        chat.prompt(prompt)
        chat.think(thought)
        chat.edit_file("src/cart.py", "import os\n", added)
        chat.say(answer)
        size -= len(prompt + thought + answer + added)


def write_long_reply(chat: ScriptedChat, chance: random.Random, size: int) -> None:
    chat.turn("Go", "\n".join(reply(chance) for _ in range(size // len(reply(chance)))))


def write_long_line(chat: ScriptedChat, chance: random.Random, size: int) -> None:
    chat.turn(sentence(chance, size // 11), "x" * (size // 2))


def write_long_code(chat: ScriptedChat, chance: random.Random, size: int) -> None:
    chat.turn("Go", f"```python\n{code(chance, size // 50)}```")


SHAPES: dict[str, Callable[[ScriptedChat, random.Random, int], None]] = {
    "many turns": write_turns,
    "one reply": write_long_reply,
    "two long lines": write_long_line,
    "one code block": write_long_code,
}


def cpu_seconds(user_dir: Path, chat_id: str, *, is_piped: bool) -> float:
    words = [sys.executable, "-m", "bridge", "show", chat_id, "--no-pager", "--data-path", str(user_dir)]
    command = ["sh", "-c", '"$@" >/dev/null', "sh", *words] if is_piped else words
    times = []
    for _ in range(RUNS):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        child = pexpect.spawn(command[0], command[1:], timeout=None, maxread=1 << 16, dimensions=(40, 100))
        screen = child.read()
        child.close()
        if child.exitstatus:
            sys.exit(screen[-2000:].decode(errors="replace"))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def main() -> None:
    has_failed = False
    with tempfile.TemporaryDirectory() as folder:
        user_dir = Path(folder, "User")
        os.environ.update(HOME=folder, TERM="xterm", PYTHONPYCACHEPREFIX=f"{folder}/compiled")
        for name in ("NO_COLOR", "PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED"):
            os.environ.pop(name, None)
        with ScriptedCursor(user_dir) as cursor, cursor.batch():
            chats = {(shape, size): cursor.new_chat() for shape in SHAPES for size in (SMALL, LARGE)}
            for (shape, size), chat in chats.items():
                SHAPES[shape](chat, random.Random(size), size)
        print(f"{'':<16}{'0.2 MB s':>9}{'2 MB s':>9}{'growth':>9}{'× piped':>9}")
        for shape in SHAPES:
            small, large = (cpu_seconds(user_dir, chats[shape, size].id, is_piped=False) for size in (SMALL, LARGE))
            ratio = large / cpu_seconds(user_dir, chats[shape, LARGE].id, is_piped=True)
            is_over = ratio > MOST_TIMES_PIPED or large > MOST_GROWTH * small
            has_failed |= is_over
            print(f"{shape:<16}{small:>9.2f}{large:>9.2f}{large / small:>9.1f}{ratio:>9.1f}{'  OVER' * is_over}")
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
