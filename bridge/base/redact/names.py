"""Classifies a name such as `DB_PASSWORD` or `nextPageToken` by the kind of secret that it suggests."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from bridge.base.redact.syntax import compile_once

# A password can be any word. A token looks random, unless it is plainly a setting. The rest must look random.
SecretKind = Literal["password", "token", "doubtful"]

NAME_HINTS = ("secret", "token", "pass", "pw", "key", "credential", "auth", "salt", "psk", "_pat")  # every name has one
NAME_CHARS = 80

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_STAGE = r"(?:_(?:prod|production|dev|test|staging|live|local|old|new|base|value|data|v))*$"
_KEY_USES = (
    "api|access|private|secret|signing|signature|encryption|master|auth|license|account|app|service|role|client|admin"
    "|subscription|shared|hmac|jwt|aes"
)
# How a name ends that tells about a secret and does not hold one.
_ABOUT = r"(?<=_)(?:ids?|ur[il]|endpoint|address|arn|name|file|path|dir|hashers?|algorithm|regex|pattern)$"
# The first that fits decides. A harmless word counts only where it qualifies the last one: a `CACHE_KEY` is harmless,
# and a `CACHE_PASSWORD` is not.
_NAME_RULES: list[tuple[SecretKind | None, str]] = [
    (None, r"(?:^|_)(?:page|next|continuation|max|min|num|eos|bos|pad)_token$"),
    (None, r"(?:^|_)(?:(?:public|publishable)(?:_api)?|cache|page|next|max|min|idempotency|gpg)_keys?$"),
    ("password", rf"(?:password|passwd|passphrase|_pwd?|(?:^|_)psk){_STAGE}"),
    ("password", rf"(?:db|smtp|mail|user|admin|auth|root|require|store|key|become|ssh|wifi|mqtt)_?pass{_STAGE}"),
    ("token", rf"(?:secret|token|credentials?|_pass|(?:{_KEY_USES})_?key){_STAGE}|api_keys$"),
    (None, r"(?:^|_)(?:public|publishable)_(?!.*(?:secret|password))"),
    ("doubtful", rf"(?:_keys?|_pat|(?:^|_)(?:auth|salt)){_STAGE}"),
    ("doubtful", rf"(?:^|_)(?:secret|token|password|api_key)s?(?:$|_(?!.*{_ABOUT}))"),
]
_SHORT_FOR_PASSWORD = ("pass", "pwd", "pw")
_ONES_PASSWORD = re.compile(rf"(?:^|_)password_(?!.*{_ABOUT})")
_NAMES_A_MESSAGE = re.compile(
    r"(?:^|_)(?:invalid|wrong|incorrect|bad|weak|empty|missing|expired|no|err|error|msg|message|label|hint|prompt"
    r"|text|title|enter|forgot|reset|change|show|hide|header|field|param|attr|allow|use|has|is)_(?:[a-z]+_)?[a-z]+$"
    r"|^(?:key|env|pref)_(?!(?:store_)?pass(?:phrase)?$|store_)"
)


class SecretName(NamedTuple):
    """A name that suggests a secret value."""

    words: str  # in lower case, joined by `_`
    kind: SecretKind
    is_upper: bool
    is_unsure: bool  # `INVALID_PASSWORD` and `pass` name other things more often than a secret


def join_words(name: str) -> str:
    """Convert a name in any casing to snake case, without its digits."""
    return "_".join(_WORDS.findall(name)).lower()


@lru_cache(maxsize=4096)
def classify_name(name: str) -> SecretName | None:
    """Return what kind of secret a name suggests, or None if it suggests none."""
    words, is_upper = join_words(name), name.isupper()
    if words in _SHORT_FOR_PASSWORD:
        return SecretName(words, "password", is_upper, is_unsure=True)
    kind = next((kind for kind, pattern in _NAME_RULES if compile_once(pattern).search(words)), None)
    if kind == "doubtful" and is_upper and _ONES_PASSWORD.search(words):
        return SecretName(words, "password", is_upper, is_unsure=True)
    if kind is None or (kind == "doubtful" and not is_upper and words != "auth"):
        return None
    return SecretName(words, kind, is_upper, is_unsure=kind != "doubtful" and bool(_NAMES_A_MESSAGE.search(words)))
