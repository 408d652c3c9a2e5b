"""Judges whether a value is a secret, or a placeholder, code, a type or a label."""

import re
from enum import IntEnum

from bridge.base.redact.syntax import JUDGED_CHARS, NAME_CHARS, SecretName, join_words


class ValueContext(IntEnum):
    """Where a value stands. The higher, the less it needs to look like a secret."""

    PROSE = 0  # among words or code, where only digits or symbols give a password away
    ALONE = 1  # by itself after a name, where an unusual word does too
    LABELLED = 2  # by itself after a colon, where any word does that is no type and no remark
    STRING = 3  # in a string literal, which is the value itself unless it is a message
    CONFIG = 4  # written as settings are, where even a plain word is the value and not a variable


_PLACEHOLDER = re.compile(
    r"\[REDACTED\]|\$[({]|\$(?:[A-Z_][A-Z0-9_]*+|[A-Za-z_:]++|\d\d?)(?![\w!#%*^@$])|[{<]|#\{|%(?:s$|\(|\w++%)|[*.…•]++$"
    r"|(?i:(?:[a-z]{2,4}[-_])?(?:x{3,}+$|\.\.\.|…|your[-_ ]|(?:insert|replace|enter|paste)[-_ ])|[a-z_-]*[-_]here$"
    r"|(?:true|false|yes|no|on|off|[01]|null|none|nil|undefined|pass|password|todo|tbd|change[-_]?me)$)"
)
_CODE = re.compile(
    r"[\s,:;)\]}+]|[\[(!]*+[A-Za-z_][\w.:]*+[(\[](?:$|[\w.,\[]*+[)\]]*+[,;]?$)"
    r"|[A-Za-z_]\w{0,24}+(?>(?:\??\.[A-Za-z_]\w{0,40}+)+)[!,;:)]*+$"
    r"|[A-Za-z_]++[,)]++$|(?:\.{0,2}|~)/[a-z_.-]++(?:/|$)|.*\$\(\w++ "
)
_EXPRESSION = re.compile(r"[&*!@$:-]{0,2}[\w.:]*+(?:[(\[]|->)|[&*!@:-]{1,2}[A-Za-z_.-]++$|[=>~^\\]")
_URL_VERSION_OR_PATH = re.compile(
    r"[a-z]++://|[v^~]?\d++\.\d++\.\d|[\w./-]+\.[a-z]{1,4}(?::\d++)*$|[a-z.-]++/[a-z0-9_./-]*+$"
)
_DOTTED_WORDS = re.compile(r"(?!.*(?i:pass|pw|secret|env))\w++(?>(?:\.\w++)+)")  # unlike code that fetches a password
_TYPE_NAME = re.compile(
    r"(?i:str|string|bytes|int|number|bool|boolean|any|secretstr|optional.*|required|n?varchar2?)\??"
)
# What else stands by itself after `password:`, in a declaration or in a note about the password.
_NO_PASSWORD = re.compile(
    r"(?i:char|bytea|bytearray|blob|binary|float|double|integer|object|dict|list|array|void|symbol|buffer|input|self"
    r"|hash|bcrypt|scrypt|argon|digest|cipher|masked|unset|absent|needs?|reset|stale|okay|good|none|ask|mine|yours"
    r"|below|above|later|lost|what|which|sorry|error|fail|success|match|differs|unchanged|auto|random|example"
    r"|minimum|maximum)"
)
# Statements, types and variables, which follow `password:` in code. In prose they may well be the password.
_CODE_WORD = re.compile(
    r"return|raise|break|continue|yield|retry|Secret|Uuid|Scalars?|Option|Maybe|Schema"
    r"|body|payload|params|args|form|request|config|state"
)
_PLAIN_PASSWORD = re.compile(r"[^\W\d_]{4,}|\d{4,}|[a-z]{3,}(?:-[a-z]{3,})+")
_PART_OF_A_REMARK = re.compile(r"non|one|time|min|max|user|per|pre|see|use")  # as in `one-time`
_NAMES_A_LIMIT = re.compile(r"(?:^|_)(?:min|max|num)_")
# Words that are passwords far more often than anything else, even in the middle of a sentence.
_NOTORIOUS = re.compile(r"(?i:letmein|qwerty(?:uiop)?|iloveyou|opensesame|swordfish|asdfgh(?:jkl)?|topsecret)")
_IDENTIFIER = re.compile(
    r"[A-Z]\w*(?:Key|Credential|Token|Secret)(?:[A-Z][a-z]{2,}+|s){0,3}\W*$"  # a class
    r"|(?=(?:.*?(?<![a-z0-9])[a-z]{4}){2})[a-z0-9]{0,12}+(?:[_-]++[a-z0-9]{1,12}+){2,9}$(?<![a-f0-9]{12})"  # snake case
)
_TEMPLATE = re.compile(r"\$\{\w|\{[a-z_]*+\}|%s(?!\w)")
_TERM = re.compile(
    r"(?i:(?:scram|hmac)?-?(?:sha|md|aes|rsa|argon|pbkdf|base|utf|oauth|u?int|ed|x|hs|rs|es|ipv|tls)-?\d{1,5}"
    r"(?![0-9])[a-z/_-]*|1password|[\d.,:]+[a-z]{1,7}|\d+(?:[.,:-]\d+)+)"
)
_WORDY = re.compile(r"_*(?>(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|v(?=\d))(?:\d{1,3}+(?![A-Za-z]))?[-_./ ]?)+)")
_PHRASE = re.compile(r"(?>(?:[^\W\d_]|['’.,:!?()/-]|\b\d++\b)+)")
_SUBJECT = re.compile(r"(?i:passw|passphrase|token|secret|key|credential)")
_COMMON_WORD = re.compile(
    r"[a-z]{2,}(?:ed|ing|ion|ly|ble|ive|ment|ory|less|ure|ous|ent)|pass[a-z]*|an?|the|is|are|be|was|not?|too?|of|in|or|and|it|for"
    r"|must|can|cannot|please|your?|this|that|now|still|wrong|(?:in)?correct|(?:in)?valid|empty|blank|short|long|weak|strong"
    r"|set|same|hidden|unknown|default|plain(?:text)?|text|value|field|argument|parameter|variable|internal|external"
    r"|automatic|temporary|generate|ok|fine|gone|safe|right|there|here"
    r"|flag|none|done|never|always|also|just|then|sent|read|kept|shown|given|candidate|credentials?"
)
_LABEL = re.compile(r"(?=.*(?i:passw))[A-Za-z_./ -]++\d?[A-Za-z_]*+[:,.]?")  # such as `new_password2`
_ONE_WORD = re.compile(r"[A-Za-z][a-z]{3,}|\d{4,}")
_DIGIT = re.compile(r"\d")
_JSON_LETTER = re.compile(r"\\+u[0-9a-f]{4}")
_PASSWORD_SYMBOL = re.compile(r"[!@#$%^&*]\w")


def is_secret(name: SecretName, value: str, context: ValueContext, *, is_quoted: bool) -> bool:
    """Return whether the value that is given to a name is a real secret, and no placeholder, code, type or label."""
    value = _JSON_LETTER.sub("é", value)
    is_plain_setting = context is ValueContext.CONFIG and not is_quoted
    if is_placeholder(value) or _TYPE_NAME.fullmatch(value) or _repeats_name(name, value):
        return False
    if is_code(value):
        return is_plain_setting and name.kind == "password" and bool(_DOTTED_WORDS.fullmatch(value))
    if context < ValueContext.CONFIG and _TEMPLATE.search(value):
        return False
    may_be_code = context < ValueContext.STRING or (context is ValueContext.STRING and not is_quoted)
    if may_be_code and (_EXPRESSION.match(value) or is_common_word(value.rstrip(".,:"))):
        return False
    is_limit = value.isdigit() and _NAMES_A_LIMIT.search(name.words)
    if context is ValueContext.LABELLED and (is_limit or _CODE_WORD.fullmatch(value)):
        return False
    if name.is_unsure:
        if value.isdigit():
            return False
        if is_plain_setting or name.kind == "password":
            return _is_password(value, min(context, ValueContext.ALONE))
        return _is_key(value)
    if name.kind == "password":
        return _is_password(value, context)
    if name.kind == "token" and context is ValueContext.CONFIG:
        is_constant = is_quoted and _WORDY.fullmatch(value) and not name.words.endswith(("secret", "key"))
        return len(value) >= 4 and not is_constant and not _is_message(value)
    min_length = 16 if name.kind == "doubtful" or context is ValueContext.PROSE else 12
    return len(value) >= min_length and _is_key(value)


def is_plain_password(value: str) -> bool:
    """Return whether a word after `Password:` in prose is the password itself, and no remark about it."""
    if not _PLAIN_PASSWORD.fullmatch(value) or is_placeholder(value) or _TYPE_NAME.fullmatch(value):
        return False
    if _SUBJECT.search(value) and value.lower() != "secret":
        return False
    parts = value.split("-")
    return not any(is_common_word(p) or _NO_PASSWORD.fullmatch(p) or _PART_OF_A_REMARK.fullmatch(p) for p in parts)


def _is_key(value: str) -> bool:
    """Return whether a value is long and random enough for a key, and is no URL, path or identifier."""
    if len(value) < 12 or " " in value or not is_random(value):
        return False
    return not _URL_VERSION_OR_PATH.match(value) and not (len(value) <= NAME_CHARS and _IDENTIFIER.match(value))


def _is_password(value: str, context: ValueContext) -> bool:
    """Return whether a value looks enough like a password for where it stands."""
    is_label = bool(_LABEL.fullmatch(value))
    if context is ValueContext.CONFIG:
        return value != "\\" and not _is_message(value) and not (is_label and value.endswith(","))
    if context is ValueContext.STRING:
        is_wording = _is_phrase(value) and (" " in value or not value.isascii()) and not _is_passphrase(value)
        return len(value) >= 4 and not is_wording and not (is_label and not _has_digit(value))
    value = value.rstrip(".,")
    if _NOTORIOUS.fullmatch(value) or (context is ValueContext.LABELLED and not is_label and _is_lone_word(value)):
        return True
    if len(value) < 6 or is_label or " " in value or not value.isascii():
        return False
    is_mixed = _has_digit(value) or bool(_PASSWORD_SYMBOL.search(value))
    is_unusual_word = len(value) >= 8 and value.isalpha() and value.islower() and not is_common_word(value)
    is_suspicious = is_mixed or (is_unusual_word and context >= ValueContext.ALONE)
    return is_suspicious and not _TERM.fullmatch(value) and not _URL_VERSION_OR_PATH.match(value)


def _is_lone_word(value: str) -> bool:
    """Return whether it is one word or number that says nothing about a password, and so is likely to be one."""
    return bool(_ONE_WORD.fullmatch(value)) and not is_common_word(value) and not _NO_PASSWORD.fullmatch(value)


def _repeats_name(name: SecretName, value: str) -> bool:
    """Return whether the value only repeats its name, as in `SET_PASSWORD = "auth/setPassword"`."""
    return len(value) <= NAME_CHARS and not _has_digit(value) and join_words(value.rpartition("/")[2]) == name.words


def _is_phrase(value: str) -> bool:
    return all(_PHRASE.fullmatch(word) for word in value.split())


def _is_message(value: str) -> bool:
    """Return whether the value is a sentence about a secret, such as "Invalid password"."""
    if " " not in value or not value[0].isupper() or not _is_phrase(value):
        return False
    return bool(_SUBJECT.search(value)) or any(word.islower() and is_common_word(word) for word in value.split())


def _is_passphrase(value: str) -> bool:
    words = value.split()
    is_plain = value.isascii() and value.islower() and all(map(str.isalpha, words))
    return is_plain and len(words) >= 4 and sum(map(is_common_word, words)) <= 1


def _has_digit(value: str) -> bool:
    return bool(_DIGIT.search(value))


def is_placeholder(value: str) -> bool:
    """Return whether the value is a placeholder, such as `$TOKEN`, `<key>` or `xxx`."""
    return bool(_PLACEHOLDER.match(value))


def is_code(value: str) -> bool:
    """Return whether the value reads as code or a path, such as `config.token` or `get_key()`."""
    return bool(_CODE.match(value))


def is_common_word(word: str) -> bool:
    """Return whether the word is likely to occur in a sentence about a password."""
    return bool(_COMMON_WORD.fullmatch(word.lower()))


def is_random(value: str) -> bool:
    """Return whether the value looks random: neither words, as a name is, nor just a number."""
    value = value[:JUDGED_CHARS]
    is_mixed = _has_digit(value) or not (value.islower() or value.isupper())
    return is_mixed and value.isascii() and any(map(str.isalpha, value)) and not _WORDY.fullmatch(value)
