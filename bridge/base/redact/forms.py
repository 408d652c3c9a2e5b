"""Finds the secrets that a name gives away: in an assignment, or under the heading of a table's column."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

from bridge.base.redact.values import (
    GAP,
    IN_CELL,
    IN_CODE,
    IN_ELEMENT,
    IN_SHELL,
    LINE_END,
    MARGIN,
    NAME_CHARS,
    NAME_HINTS,
    NEXT_LINE,
    QUOTE,
    SPACE,
    WORD_START,
    FoldedText,
    SecretName,
    Span,
    ValueContext,
    WrittenValue,
    classify_name,
    compile_once,
    is_plain_password,
    is_secret,
    locate_value,
    read_value,
)

PROSE, ALONE, LABELLED, STRING, CONFIG = ValueContext
LEAD_CHARS = 60  # how far before a name its form may start

_CLOSE = rf"{QUOTE}?\]?"  # of a quoted name or a subscript
_EMPHASIS = r"[*_`]{0,4}+"
_SIGN = rf"{SPACE}(?::=|\?=|=>|<-|=(?![=>])|:(?![:=]))"
_COLON = rf"{_CLOSE} ?:(?!:)"
_TYPE = r"(?:\??: ?[\w&\[][\w&'.<>\[\]|? ]{0,40}?|\[\w{0,20}\]| (?:as )?string| \{ get; (?:set; |init; )?\})"
_LINE_START = rf"""(?:^|{LINE_END}|": ?\\*")(?: *\d+[|?\t])?[+-]?(?:> ?)*"""
_PARENTS = r"[\w.:/-]*"  # of a dotted name
_FIELD = rf"(?:name|key){QUOTE}?{SPACE}[:=] ?{QUOTE}?{_PARENTS}"
_LOOKUP = r"(?:env|environ|getenv|fetch|config|var|variable|property|setting)(?:\.get|\.fetch|\.str)?"
_SETTER = r"(?:define|put|set|add|fill|type|header|setitem|setdefault|property|env|variable|flag\.string)"
_DIRECTIVE = r"(?:env|setenv|setx|set(?: -\w+)*|export|fastcgi_param|define|def)"
_NOT_A_KEY = r"(?![\w.-]{1,80}+(?::(?:\s|\\|$)| ?=(?![=\s\\\"]|$)| = |\())"  # the next line may be the next setting
_HINTED = [(hint, re.compile(rf"{hint}[a-z0-9_-]*+")) for hint in NAME_HINTS]
_QUALIFIER = re.compile(r"[ .]([a-z]{2,12})")  # the word before a name, read backwards
# What may follow a password in prose: the line's end, a remark, the next label or the next sentence.
_AFTER_PASSWORD = re.compile(
    rf"""[`*]{{0,3}}(?:\.?{SPACE}(?:\Z|{LINE_END}|\\*")| \(|\. [a-z]|[,;](?: [a-z* ]{{0,20}}(?::|\Z)|\Z))"""
)
# Go and C# write a field's name with a capital too, in brackets or indented. A listing has a tab after its numbers.
_CODE_BEFORE = re.compile(r"(?:[{(][^\n\"})]*|(?<![\d\\])(?:\t|\\+t| {4}))\Z")

HEADING_CHARS = 1_000  # how long a row of headings may be


class _Form(NamedTuple):
    """One way of writing a value after its name, such as `name=value`."""

    link: str  # from the name to the value
    lead: str = ""  # what must come before the name
    bare: ValueContext | None = None  # the context of a value without quotes, or None if it needs them
    quoted: ValueContext = STRING
    reader: re.Pattern[str] = IN_CODE  # of a value without quotes
    upper: bool = False  # the name must be in capitals


# Each form is named by an example. Every form that fits is tried, until one finds a secret.
# The patterns read the text in lower case.
_FORMS = {
    "PASSWORD=x": _Form(r"=(?!=(?!\w*\d))", upper=True, bare=CONFIG, quoted=CONFIG, reader=IN_SHELL),
    'PASSWORD = "x"': _Form(rf"{_CLOSE}{_TYPE}?{_SIGN}{GAP}", upper=True, quoted=CONFIG),
    "PASSWORD: x": _Form(r": (?=[^\s,;]{1,300}+(?:$|[\r\n]| #))", upper=True, bare=CONFIG),
    "db.password=x": _Form(r"=(?!=)", lead=rf"{_LINE_START}(?:- |export )?{_PARENTS}", bare=CONFIG, reader=IN_SHELL),
    "run with password=x": _Form(r"=(?!=)", lead=r"(?:--|-d|[;`]|[\w:.*-] |\w=)[\w.]*", bare=STRING),
    "?password=x&": _Form(r"=", lead=r"(?:--|[?&]|=[\w.]+[; ])[\w.]*", bare=CONFIG),
    "password = x": _Form(r" = ", lead=rf"{_LINE_START}{_PARENTS}", bare=ALONE),
    "password: x": _Form(rf"{_COLON}{SPACE}(?:&\w++ )?", bare=LABELLED),
    "f(password = x)": _Form(rf"{_CLOSE}{_SIGN}{SPACE}", bare=PROSE),
    'password: str = "x"': _Form(rf"{_TYPE}{SPACE}={GAP}"),
    'password == "x"': _Form(rf"{_CLOSE} ?[=!]==? ?", quoted=PROSE),
    'password =⏎"x"': _Form(rf"{_CLOSE}{_SIGN}(?: \\{{1,4}}(?={LINE_END}))?{NEXT_LINE}", quoted=PROSE),
    "password: |⏎x": _Form(rf": [|>][+-]?{NEXT_LINE}", bare=ALONE, reader=IN_SHELL),
    "Password:⏎x": _Form(
        rf"{_EMPHASIS}:{_EMPHASIS}(?:{NEXT_LINE}(?:```\w{{0,12}})?){{1,3}}{_NOT_A_KEY}", bare=PROSE, quoted=PROSE
    ),
    "# Password⏎x": _Form(
        rf"(?:{NEXT_LINE}(?:```\w{{0,12}})?){{1,3}}{_NOT_A_KEY}",
        lead=r"(?:# |echo \$|printenv )(?:\w+ )?",
        bare=PROSE,
        quoted=PROSE,
    ),
    "**Password:** x": _Form(
        rf"{_EMPHASIS}(?: \([\w ]{{1,20}}\)|(?: is \w+)? for [\w@.-]{{1,40}})?{_EMPHASIS}"
        rf"(?::|(?<=[*`]) (?:[=?-]|\\+u201[34])){_EMPHASIS} ",
        bare=LABELLED,
        quoted=LABELLED,
        reader=IN_CELL,
    ),
    "| Password | x |": _Form(
        rf"{_EMPHASIS}{SPACE}\|{SPACE}", lead=r"\|[\w *`.-]*", bare=ALONE, quoted=ALONE, reader=IN_CELL
    ),
    "the password is x": _Form(rf"{_EMPHASIS} (?:is now|is set to|is|was):? ", bare=PROSE, quoted=ALONE),
    "set the password to x": _Form(rf"{_EMPHASIS} to ", bare=PROSE, quoted=PROSE),
    "with the token x": _Form(r"(?<!pass) (?=[\w+/-]{16}|\\{0,7}+[\"'`])", bare=PROSE, quoted=PROSE),
    "name: PASSWORD⏎value: x": _Form(
        rf"{QUOTE}?,?{GAP}{QUOTE}?(?:\w{{1,10}}:|parameter)?value{QUOTE}?{SPACE}[:=] ?", lead=_FIELD, bare=CONFIG
    ),
    'variable "password" { default = "x"': _Form(
        rf"{QUOTE} \{{(?:{NEXT_LINE}(?:type|description|sensitive)[^\n{{}}]{{1,120}}?){{0,3}}{GAP}default{SPACE}= "
    ),
    "<password>x": _Form(
        rf"(?: [\w:]{{1,20}}={QUOTE}[^<>\"']{{0,120}}?{QUOTE}){{0,3}}>{NEXT_LINE}?(?! )(?=[^<\n]{{1,300}}+{GAP}</|<!)",
        lead=r"<[\w.:]*",
        bare=STRING,
        reader=IN_ELEMENT,
    ),
    '<string name="password">x': _Form(rf"{QUOTE}>", lead=_FIELD, bare=ALONE, reader=IN_ELEMENT),
    "<key>password</key><string>x": _Form(rf"</(?:key|name)>{GAP}<(?:string|value)>", bare=STRING, reader=IN_ELEMENT),
    "ENV PASSWORD x": _Form(
        rf"{SPACE}(?<=[ \t])(?!=)", lead=rf"{WORD_START}{_DIRECTIVE}[ \t]+", upper=True, bare=ALONE, quoted=CONFIG
    ),
    "ENV PASSWORD word": _Form(rf" (?=\w++(?:\Z|{LINE_END}))", lead=rf"{WORD_START}env ", upper=True, bare=CONFIG),
    "config set password x": _Form(
        rf"{QUOTE}? (?:(?:--body|--value|-b) )?",
        lead=rf"(?:(?:config|configure|secrets?) set {QUOTE}?{_PARENTS}|\(def |set\(|login \S+ )",
        bare=ALONE,
    ),
    'storePassword "x"': _Form(r"(?<!pass) (?!=)", lead=rf"{_LINE_START}{SPACE}"),
    "requirepass x": _Form(r"(?<=requirepass) ", bare=ALONE),
    "--password x": _Form(
        rf" (?:\\{{1,4}}{NEXT_LINE})?(?!-)|{QUOTE}, ?(?={QUOTE}(?!-))", lead=r"(?<!\w)--| -", bare=STRING
    ),
    "WITH PASSWORD 'x'": _Form(r" (?=[ne]?')", lead=r"(?:with|login|encrypted|(?:user|role) \S+|',) ", quoted=CONFIG),
    "SET PASSWORD FOR a = 'x'": _Form(r" for \S{1,80} = ", lead=r"set "),
    'define("PASSWORD", "x")': _Form(rf"{QUOTE},{GAP}", lead=rf"(?:{_SETTER}|{_LOOKUP})\({GAP}{QUOTE}#?{_PARENTS}"),
    'f("password", "x")': _Form(
        rf"{QUOTE},{GAP}(?:{QUOTE}(?=\\))?", lead=rf"(?:\(|string{QUOTE},){GAP}{QUOTE}{_PARENTS}", quoted=PROSE
    ),
    'option("--password", default="x")': _Form(rf"{QUOTE},{GAP}default(?:_?value)?(?: ?= ?|: )"),
    'setPassword("x")': _Form(r"(?<!get_password)(?<!getpassword)\((?![^,)\n]{1,100}+, )", lead=r"\.", quoted=ALONE),
    'env.PASSWORD || "x"': _Form(
        rf"{_CLOSE}\)?(?:{GAP}(?:\|\||\?\?|\?:|or){GAP}|\.(?:unwrap_or|orelse)\(| ?\| ?default\()"
    ),
    "${PASSWORD:-x}": _Form(r":[-=]?(?![?+])|-", lead=rf"\$\{{{_PARENTS}", bare=CONFIG),
}
_ANY_LINK = "|".join(form.link for form in _FORMS.values())  # rules most names out in one step


def find_named(text: FoldedText) -> Iterator[Span]:
    """Yield the span of each secret that follows a name which suggests one."""
    ends = {found.end() for hint, pattern in _HINTED if hint in text.folded for found in pattern.finditer(text.folded)}
    done = 0
    for end in sorted(ends):
        if end > done and (span := _find_after_name(text, end)):
            done = span[1]
            yield span


def _find_after_name(text: FoldedText, end: int) -> Span | None:
    start, name = _read_name(text, end)
    if name is None or not compile_once(_ANY_LINK).match(text.folded, end):
        return None
    for form, link in _compile_links(name.is_upper):
        linked = link.match(text.folded, end)
        value = linked and read_value(text, linked.end(), form.reader)
        if not value:
            continue
        if form.bare is LABELLED and (span := _find_after_caption(text, start, name, value)):
            return span
        context = _choose_context(form, value)
        if context is None or not is_secret(name, value.head, context, is_quoted=bool(value.quote)):
            continue
        if compile_once(rf"(?:{form.lead})\Z").search(text.folded, max(0, start - LEAD_CHARS), start):
            return locate_value(text, value)
    return None


def _find_after_caption(text: FoldedText, start: int, name: SecretName, value: WrittenValue) -> Span | None:
    """Return where the password is, if the name is `Password` as prose writes it and a plain word follows."""
    if not text.raw.startswith("Pass", start) or name.words not in ("password", "passphrase"):
        return None
    word = value.head.rstrip(".,;")
    end = value.start + len(word)
    if not _AFTER_PASSWORD.match(text.folded, end) or not is_plain_password(word):
        return None
    is_code = text.raw[start - 1 : start] in ('"', "'") and text.raw[start + len(name.words)] in "\"'\\"
    if is_code or _CODE_BEFORE.search(text.folded, max(0, start - LEAD_CHARS), start):
        return None
    return value.start, end


@cache
def _compile_links(is_upper: bool) -> list[tuple[_Form, re.Pattern[str]]]:
    return [(form, compile_once(form.link)) for form in _FORMS.values() if is_upper or not form.upper]


def _read_name(text: FoldedText, end: int) -> tuple[int, SecretName | None]:
    """Return the start of the name that ends at `end`, and what kind of secret it suggests."""
    backwards = text.folded[max(0, end - NAME_CHARS) : end][::-1]
    size = len(backwards) - len(backwards.lstrip("abcdefghijklmnopqrstuvwxyz0123456789_-"))
    if backwards[size - 1 : size + 1] in ("n\\", "r\\", "t\\"):
        size -= 1
    word = text.raw[end - size : end].lstrip("-")
    start = end - len(word)
    if word.lower() == "key" and (qualifier := _QUALIFIER.match(backwards, size)):  # as in "API key"
        word = f"{qualifier[1][::-1]}_key"
    if word == "PASS" and text.raw.startswith(":", end):  # a test's result
        return start, None
    return start, classify_name(word)


def _choose_context(form: _Form, value: WrittenValue) -> ValueContext | None:
    """Return the context that a form gives to a value, by how that is quoted. None if the form does not take it."""
    if value.quote in ("`", "**"):  # Markdown, where names and types are as common as values
        return LABELLED if form.quoted is LABELLED else min(form.quoted, ALONE)
    if value.quote:
        return form.quoted
    return PROSE if form.bare in (ALONE, LABELLED) and not value.is_alone else form.bare


# Columns of a Markdown table or an SQL `INSERT`, where only the heading says what the values are


class _TableSyntax(NamedTuple):
    """The patterns that read one kind of table."""

    head: str  # ends where the first row is about to start
    read_headings: Callable[[FoldedText, re.Match[str]], list[str]]
    row: str  # from the end of a row's last cell to the next row
    cell: str  # its value starts after its group


def _read_table_headings(text: FoldedText, rule: re.Match[str]) -> list[str]:
    before = text.raw[max(0, rule.start() - HEADING_CHARS) : rule.start()]
    line_end = max(0, before.rfind("\n"), before.rfind("\\n"))
    return before[:line_end].split("|")[-rule[0].count("|") : -1]


_TABLE = _TableSyntax(
    head=rf"\|(?>(?: ?:?-++:? ?\|){{1,40}})(?={SPACE}{LINE_END})",
    read_headings=_read_table_headings,
    row=rf"{SPACE}{LINE_END}{MARGIN}(?=\|)",
    cell=r"\|( *+)(?>(?:[^|\r\n\\]|\\++(?![nr]))*)",
)
_INSERT = _TableSyntax(
    head=rf"insert into [^\s(]{{1,100}}+{GAP}\(([^()]{{1,{HEADING_CHARS}}}+)\){GAP}values",
    read_headings=lambda _, insert: insert[1].split(","),
    row=rf"(?:\),)?{GAP}(?=\()",
    cell=rf"[(,]({GAP})(?:'[^'\n]{{0,300}}+'?|[\w.$:?%-]{{1,80}}+(?:\([^()\n]{{0,300}}+\))?){GAP}",
)


def find_in_columns(text: FoldedText) -> Iterator[Span]:
    """Yield the span of each secret in a column, of a Markdown table or an SQL `INSERT`, whose heading names one."""
    for sign, syntax in (("|", _TABLE), ("insert into ", _INSERT)):
        if sign in text.folded:
            yield from _find_in_tables(text, syntax)


def _find_in_tables(text: FoldedText, syntax: _TableSyntax) -> Iterator[Span]:
    done = 0
    while head := compile_once(syntax.head).search(text.folded, done):
        headings = syntax.read_headings(text, head)
        names = {column: name for column, each in enumerate(headings) if (name := classify_name(each[-NAME_CHARS:]))}
        done = head.end()
        while names and (row := compile_once(syntax.row).match(text.folded, done)):
            done, column = row.end(), 0
            while cell := compile_once(syntax.cell).match(text.folded, done):
                done = cell.end()
                if column in names and (span := _find_in_cell(text, cell.end(1), names[column])):
                    done = max(done, span[1])  # an unclosed quote runs past its cell
                    yield span
                column += 1
            if not column:
                break


def _find_in_cell(text: FoldedText, at: int, name: SecretName) -> Span | None:
    value = read_value(text, at, IN_CELL)
    if value is None:
        return None
    context = ALONE if value.is_alone or value.quote else PROSE
    return locate_value(text, value) if is_secret(name, value.head, context, is_quoted=bool(value.quote)) else None
