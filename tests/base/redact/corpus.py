"""A model-labelled corpus of texts that hold secrets, and of harmless texts that look alike.

A case is one line of a file beside this one, under a `## kind` heading. `«…»` marks a secret, `⏎` is a line end and `␛`
is the escape character. `‹hex 32›` and the like are filled in at run time, so that no scanner finds a secret here.

A hash of its line puts each case into the tuning half or the kept-aside half. The second measures rules that were not
made for it, so nothing may print which of its cases fail.
"""

import hashlib
import random
import re
import string
import uuid
from dataclasses import dataclass
from pathlib import Path

ALNUM = string.ascii_letters + string.digits
ALPHABETS = {
    "alnum": ALNUM,
    "b64": ALNUM + "+/",
    "digits": string.digits,
    "hex": "0123456789abcdef",
    "lower": string.ascii_lowercase,
    "upper": string.ascii_uppercase + "234567",
    "upperhex": "0123456789ABCDEF",
}
WORDS = ["maple", "otter", "cobalt", "violin", "harbor", "mango", "falcon", "winter", "pepper", "lantern"]
SHOWN_CHARS = 4  # a run of a secret that is longer than this is a leak


@dataclass(frozen=True)
class Case:
    kind: str
    text: str
    secrets: tuple[tuple[int, int], ...]
    is_kept_aside: bool

    def is_leaked_by(self, shown):
        """Whether `shown` has a run of a secret that the rest of the text does not account for."""
        around = self.text
        for start, end in reversed(self.secrets):
            around = f"{around[:start]} {around[end:]}"
        size = SHOWN_CHARS + 1
        runs = (self.text[at : at + size] for start, end in self.secrets for at in range(start, end - size + 1))
        return any(run in shown and run not in around for run in runs)

    def is_handled_by(self, redact):
        shown = redact(self.text)
        return not self.is_leaked_by(shown) if self.secrets else shown == self.text


def fill(blank, rng):
    first, second = rng.sample(WORDS, 2)
    match blank.split():
        case ["private"]:
            return "PRIVATE"
        case ["uuid"]:
            return str(uuid.UUID(int=rng.getrandbits(128), version=4))
        case ["words"]:
            return first + second
        case ["pw"]:
            number = rng.randrange(10, 2030)
            choices = [f"{first}{number}", f"{first.title()}{number}!", f"{first}-{second}-{number}"]
            return rng.choice([*choices, f"{first.title()}_{second}{number}", fill("alnum 13", rng) + "7"])
        case ["strong"]:
            return "".join(fill("alnum 4", rng) + rng.choice("!#%*^@$") for _ in range(3)) + "4x"
        case [alphabet, size]:
            return "".join(rng.choices(ALPHABETS[alphabet], k=int(size)))
    raise ValueError(f"unknown blank: {blank}")


def parse_case(kind, line):
    rng = random.Random(line)
    filled = re.sub("‹(.*?)›", lambda blank: fill(blank[1], rng), line).replace("⏎", "\n").replace("␛", "\x1b")
    text, secrets = "", []
    for index, piece in enumerate(re.split("[«»]", filled)):
        if index % 2:
            secrets.append((len(text), len(text) + len(piece)))
        text += piece
    return Case(kind, text, tuple(secrets), hashlib.sha256(line.encode()).digest()[0] % 2 == 1)


def read_cases(name):
    cases, kind = [], ""
    for line in Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines():
        if line.startswith("## ") and "⏎" not in line:
            kind = line.removeprefix("## ")
        else:
            cases.append(parse_case(kind, line))
    return cases


SECRETS = read_cases("secrets.txt")
HARMLESS = read_cases("harmless.txt")
