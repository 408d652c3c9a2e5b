"""Every secret here is made at run time, so that no scanner finds one in the repository."""

import json
import random
import re
import string

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bridge.base.redact import MARK, redact
from tests.base.redact.corpus import HARMLESS, SECRETS
from tests.base.redact.hostile import NEAR_MISSES
from tests.needs import ROOT, sample
from tests.tiers import scale_examples

ALNUM = string.ascii_letters + string.digits
HEX = "0123456789abcdef"


def noise(size, alphabet=ALNUM, seed=0):
    return "".join(random.Random(f"{size} {seed}").choices(alphabet, k=size))


def tokens(seed=0):
    def some(size, alphabet=ALNUM):
        return noise(size, alphabet, seed)

    return {
        "openai": "sk-" + some(48),
        "openai project": "sk-proj-" + some(120, ALNUM + "-_"),
        "anthropic": "sk-ant-api03-" + some(95, ALNUM + "-_"),
        "deepseek": "sk-" + some(32, HEX),
        "stripe": "sk_" + "live_" + some(24),
        "github": "ghp_" + some(36),
        "github fine-grained": "github_pat_" + some(22) + "_" + some(59),
        "gitlab": "glpat-" + some(20),
        "slack": "xoxb-" + some(12, string.digits) + "-" + some(24),
        "aws": "AKIA" + some(16, string.ascii_uppercase + "234567"),
        "google": "AIza" + some(35),
        "npm": "npm_" + some(36),
        "hugging face": "hf_" + some(34, string.ascii_letters),
        "cursor": "key_" + some(64, HEX),
        "sendgrid": "SG." + some(22) + "." + some(43),
        "jwt": "eyJ" + some(33) + ".eyJ" + some(70) + "." + some(43, ALNUM + "-_"),
        "discord": "MT" + some(24) + ".G" + some(5) + "." + some(38, ALNUM + "-_"),
        "telegram": some(10, string.digits) + ":AA" + some(33),
        "age": "AGE-SECRET-KEY-1" + some(58, string.ascii_uppercase + string.digits),
    }


def private_key(kind="RSA PRIVATE KEY", notes=()):
    body = [noise(64, ALNUM + "+/", line) for line in range(5)] + [noise(10) + "=="]
    return [f"-----BEGIN {kind}-----", *notes, *body, f"-----END {kind}-----"], body


WRAPPINGS = {
    "as it is": lambda text: text,
    "added in a diff": lambda text: "@@ -0,0 +1 @@\n" + "".join(f"+{line}\n" for line in text.split("\n")),
    "removed in a diff": lambda text: "@@ -1 +0,0 @@\n" + "".join(f"-{line}\n" for line in text.split("\n")),
    "in a listing": lambda text: "".join(f"{n:6}|{line}\n" for n, line in enumerate(text.split("\n"), 1)),
    "with CRLF": lambda text: f"before\n{text}\nafter".replace("\n", "\r\n"),
    "in JSON": lambda text: json.dumps({"output": f"before\n{text}\nafter", "code": 0}),
    "ending a JSON string": lambda text: json.dumps({"output": text, "code": "0"}),
    "in JSON in JSON": lambda text: json.dumps({"result": json.dumps({"output": f"İ\n{text}\nafter"})}),
}

WORD, RANDOM = "hunter" + "two", noise(32)
PLACES = [
    ("DB_PASSWORD=@", WORD),
    ("db_password=@", WORD),
    ("export ADMIN_PASSWORD=@", "Summer" + ".Time"),
    ("export API_TOKEN=@", WORD),
    ('JWT_SECRET="@"', "two words"),
    ("SESSION_SECRET='@'", "two words"),
    ("SMTP_PASS=@", "abcd efgh ijkl mnop"),
    ("SECRET_KEY=@", "dj-insecure-&x(9$k)#2;a!"),
    ("STRIPE_SECRET_KEY_PROD=@ # live", RANDOM),
    ("MAPS_KEY=@", noise(32, HEX)),
    ("TOKEN_GITHUB=@", RANDOM),
    ("SECRET_FOR_JWT=@", RANDOM),
    ("API_KEYS=@", f"{RANDOM},{RANDOM}"),
    ("PASSWORD_ADMIN=@", "hunter" + "22"),
    ("ADMIN_PW=@", WORD),
    ("PGPASSWORD=@ psql shop", WORD),
    ("TOKEN=@; make deploy", RANDOM),
    ("aws_secret_access_key = @", noise(40, ALNUM + "/+")),
    ("  POSTGRES_PASSWORD: @", WORD),
    ("password: @", "hunter" + "22"),
    ('password = "@"', WORD),
    ('API_KEY: str = "@"', RANDOM),
    ('{"apiKey": "@", "model": "small"}', RANDOM),
    ('{"client_secret":"@"}', RANDOM),
    ('os.environ["API_KEY"] = "@"', RANDOM),
    ("//registry.example.com/:_authToken=@", RANDOM),
    ("Server=db;User Id=sa;Password=@;Encrypt=true", "Hunter" + "22!"),
    ("postgres://shop:@" + "\x40db.example.com:5432/shop", WORD),
    ("redis://:@" + "\x40localhost", "p\x40ss#1"),
    ("https://example.com/v1?access_token=@&page=2", RANDOM),
    ("https://discord.com/api/webhooks/1234567890/@", noise(68)),
    ("Authorization: Bearer @", RANDOM),
    ('curl -H "authorization: Basic @" example.com', "dXNlcjpwYXNz"),
    ('{"Authorization": "@"}', RANDOM),
    ("X-Api-Key: @", RANDOM),
    ("Cookie: session=@", RANDOM),
    ("curl -s -u admin:@ example.com", WORD),
    ("mysql -u root -P3306 -p@ shop", WORD),
    ("deploy --token @ --yes", RANDOM),
    ("deploy --password @ --yes", WORD),
    ("Please use db_password=@ for it", WORD),
    ("Set DB_PASSWORD=@, then restart.", WORD),
    ("> db_password=@", WORD),
    ('DB_PASSWORD="@"', "Correct Horse Battery"),
    ("REDIS_CACHE_PASSWORD=@", WORD),
    ("NEXT_AUTH_SECRET=@", WORD),
    ("NO_REPLY_PASSWORD=@", WORD),
    ("PASSWORD_RESET_SECRET=@", WORD),
    ("CACHE_API_KEY=@", RANDOM),
    ("**Password:** @", WORD),
    ("- API key: `@`.", RANDOM),
    ("| Password | @ | new |", WORD),
    ("| User | Password |\n|---|---|\n| ada | @ |\n| bob | none |", WORD),
    ("- name: DB_PASSWORD\n  value: @\n- name: PORT", WORD),
    ("ENV DB_PASSWORD @\nEXPOSE 80", "let" + "mein"),
    ("CREATE USER app WITH PASSWORD '@';", WORD),
    ("INSERT INTO users (name, password) VALUES ('bob', NULL), ('ada', '@');", WORD),
    ("<password>@</password>", WORD),
    ('#define WIFI_PASSWORD "@"', WORD),
    ('const KEY: &str = "a"; let password: &str = r"@";', WORD),
    ('os.getenv("DB_PASSWORD", "@")', WORD),
    ('const API_KEY =\n  "@";', RANDOM),
    ("\x1b[1mDB_PASSWORD\x1b[0m=\x1b[32m@\x1b[0m", WORD),
    ("see \x1b[32m@\x1b[0m", f"ghp_\x1b[1m{noise(36)}"),
    ("see\x1b[32m@\x1b[0m", f"ghp_{noise(36)}"),
]
ORDINARY = [
    "token = get_token()",
    "TOKEN=get_token()",
    'API_KEY = os.environ["API_KEY"]',
    "const API_KEY = process.env.API_KEY;",
    "connect(password=password, token=self.token, secret=secret2)",
    "configure(SECRET_KEY=secret_key, DEBUG=True)",
    "connect(\n    password=given\n)",
    "DB_PASSWORD=settings.db_password",
    "mysql -u root -p shop && mkdir -pv build; mysqldump shop | tar -pczf out",
    "password: str",
    "password = base64.b16encode(random_bytes[8:])",
    "def sign(private_key: SSHCertPrivateKeyTypes): auth = HTTPBasicAuth(*auth)",
    "DB_PASSWORD: string;",
    "if token == other_token_12345:",
    "MAX_TOKENS=4096",
    "TOKEN_URL=https://example.com/oauth/token",
    "TOKEN_ENDPOINT=https://login.example.com/3f2b8c1e7a4d/token",
    "SECRET_ID=3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c",
    "PASSWORD_RESET_SECONDS=259200",
    "PASSWORD_HASHER=argon2id",
    "PRIMARY_KEY=id",
    "PWD=/home/a/shop",
    "GOOGLE_APPLICATION_CREDENTIALS=/etc/keys/shop.json",
    "API_KEY=",
    'API_KEY=""',
    "API_KEY=your-key-here",
    "API_KEY=<paste it here>",
    "API_KEY=$OTHER_KEY",
    "GH_TOKEN: ${{ secrets.GITHUB_TOKEN }}",
    'TOKEN="$(cat token.txt)"',
    'line = "PASSWORD=" + password + "!"',
    '{"password": "Enter your password"}',
    'ACCESS_TOKEN = "access_token"',
    "Authorization: Bearer $TOKEN",
    'headers = {"Authorization": f"Bearer {token}"}',
    "Authorization: Basic authentication is not enough.",
    "The password: it must be long. The secret: practice.",
    "postgres://user:${PASSWORD}@db/shop",
    "http://localhost:3000/users/a@example.com",
    "http://localhost:5173/Xy7/@vite/client and http://localhost:PORT/u2/a@example.com",
    "git+ssh://git@github.com:a1b/c.git@v1 and file://C:/Users/a1b/@types",
    "https://ContosoEngineeringTeam@dev.example.com/shop",
    "git@github.com:a/b.git and ssh://git@example.com:22/a",
    "commit " + noise(40, HEX),
    "sha256:" + noise(64, HEX),
    '"integrity": "sha512-' + noise(86) + '=="',
    'key = "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c"',
    "task-runner-configuration-for-everything and sk-learn-compatible-estimators-guide",
    'if line == "-----BEGIN ' + 'PRIVATE KEY-----":\n    return parse(line)',
    "-----BEGIN PUBLIC KEY-----\n" + noise(64) + "\n-----END PUBLIC KEY-----",
    "MicrosoftExtensionsHosting.Models.ApplicationLifetimeOptionsBuilder",
    "PASS: test_everything_works",
    "--- PASS: TestLogin2",
    'INVALID_PASSWORD = "Invalid password"',
    'DB_PASSWORD = "Password for the database"',
    "Pass the password to `authenticate`, or use the --password flag.",
    "| password | nvarchar |",
    "Pass 'parameters' to override them.",
    "usage: login <user> <password> host</p>",
    '__all__ = ["Ed25519PrivateKey", "MLDSA44Ed25519PublicKey"]',
    "const token = `autocomplete:${draft.id}:${option2}`;",
]


@pytest.mark.parametrize("name", tokens())
def test_a_token_goes_and_all_around_it_stays(name):
    for wrap in WRAPPINGS.values():
        assert redact(wrap(tokens()[name])) == wrap(MARK)


@pytest.mark.parametrize(("place", "secret"), PLACES, ids=[place for place, _ in PLACES])
def test_a_value_in_a_secret_place_goes_and_all_around_it_stays(place, secret):
    for wrap in WRAPPINGS.values():
        assert redact(wrap(place.replace("@", secret, 1))) == wrap(place.replace("@", MARK, 1))


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("smtp://me@example.com:{}@smtp.example.com:587", WORD),
        ("postgres://shop:{}@db/shop", f"{noise(9)}/{noise(12)}+="),
        ("https://{}@git.example.com/shop", noise(40, HEX)),
    ],
)
def test_a_secret_in_an_unusual_url_goes(url, secret):
    for wrap in WRAPPINGS.values():
        assert redact(wrap(url.format(secret))) == wrap(url.format(MARK))


def test_a_number_that_goes_from_json_becomes_a_string():
    assert json.loads(redact('{"password": 48151623, "port": 5432}')) == {"password": MARK, "port": 5432}


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_code_and_prose_are_spared(text):
    for wrap in WRAPPINGS.values():
        assert redact(wrap(text)) == wrap(text)


@pytest.mark.parametrize(
    ("kind", "notes"),
    [
        ("PRIVATE KEY", ()),
        ("OPENSSH PRIVATE KEY", ()),
        ("RSA PRIVATE KEY", ("Proc-Type: 4,ENCRYPTED", "DEK-Info: AES-128-CBC,00", "")),
        ("PGP PRIVATE KEY BLOCK", ("",)),
    ],
)
def test_every_line_of_a_private_key_goes(kind, notes):
    for wrap in WRAPPINGS.values():
        lines, body = private_key(kind, notes)
        cleaned = redact(wrap("\n".join(lines)))
        assert [line for line in body if line[:10] in cleaned] == []
        assert lines[0] in cleaned
        assert lines[-1] in cleaned


def test_a_key_that_is_cut_short_goes_but_not_the_prose_after_it():
    lines, _ = private_key()
    assert redact("\n".join([*lines[:3], "That is the start."])) == f"{lines[0]}\n{MARK}\nThat is the start."


def test_a_key_whose_start_is_cut_off_goes():
    for wrap in WRAPPINGS.values():
        lines, body = private_key()
        text = wrap("\n".join(["It ends:", *lines[3:]]))
        assert redact(text) == text[: text.index(body[2])] + MARK + text.partition(body[-1])[2]


def test_both_keys_go_from_a_diff_that_replaces_one():
    (begin, *_, end), old = private_key()
    new = [line[::-1] for line in old]
    diff = [f" {begin}", *(f"-{line}" for line in old), *(f"+{line}" for line in new), f" {end}"]
    assert redact("\n".join(diff)) == f" {begin}\n-{MARK}\n {end}"


def test_a_certificate_beside_a_key_stays():
    certificate = "\n".join(private_key("CERTIFICATE")[0])
    lines, _ = private_key()
    assert redact("\n".join([certificate, *lines])) == "\n".join([certificate, lines[0], MARK, lines[-1]])


def test_a_real_chat_has_nothing_to_redact():
    text = sample("agent-transcript.jsonl").read_text()
    assert redact(text) == text


SCRAPS = [*tokens().values(), *private_key()[0], *(place for place, _ in PLACES), MARK, RANDOM, WORD]
SCRAPS += ["PASSWORD=", "token: ", "://a:", "@", '"', "'", "\\", "\n", " ", "=", ";", "é", "😀", "Bearer "]
CASES = [case.text for case in SECRETS + HARMLESS if not case.is_kept_aside]
jumbles = st.lists(
    st.sampled_from(SCRAPS) | st.sampled_from(CASES + NEAR_MISSES) | st.text(max_size=3), max_size=10
).map("".join)


@settings(max_examples=scale_examples(400), derandomize=True)
@given(jumbles)
@pytest.mark.slow
def test_redacting_twice_changes_nothing(text):
    assert redact(redact(text)) == redact(text)


@settings(max_examples=scale_examples(400), derandomize=True)
@given(jumbles, jumbles)
def test_json_stays_json(first, second):
    assert list(json.loads(redact(json.dumps({"a": first, "b": second})))) == ["a", "b"]


@settings(derandomize=True)
@given(st.integers(), st.sampled_from(list(tokens())), jumbles, jumbles, st.sampled_from(" \n\"'`=(:"))
def test_no_token_survives_whatever_surrounds_it(seed, name, before, after, gap):
    token = tokens(seed)[name]
    assert token[-12:] not in redact(f"{before}{gap}{token} {after}").replace(before, "").replace(after, "")


@pytest.mark.parametrize("unit", NEAR_MISSES)
@pytest.mark.slow
def test_a_long_run_of_near_misses_is_got_through(unit):
    """In quadratic time, this would run into the suite's timeout."""
    assert redact(unit * (200_000 // len(unit)) + "\n\nNo PRIVATE KEY. The end.").endswith("The end.")


def test_a_text_that_gives_up_one_secret_a_pass_is_hidden_whole():
    """Each mark brings one more `echo` within reach of the `sudo`."""
    step = f"echo {noise(120)}|"
    assert redact(step * 3 + "sudo -S") == f"echo {MARK}|" * 3 + "sudo -S"
    assert redact(step * 20 + "sudo -S") == MARK


def test_no_pattern_has_a_possessive_group():
    """Debian 12's Python 3.11.2 matches them wrongly, which lets secrets through."""
    source = "\n".join(path.read_text(encoding="utf-8") for path in (ROOT / "bridge").rglob("*.py"))
    assert "(?>" in source
    assert re.findall(r"(?m)^.*(?<![\\…])\)(?:[+*?]|\{+[\d,]+\}+)\+.*", source) == []


@pytest.mark.parametrize(
    "form", ["Password: @", "password: @", "**Password:** `@`", "- Admin password: @.", "User: a\nPassword: @\nRole: b"]
)
def test_an_ordinary_word_by_itself_after_a_password_label_is_hidden(form):
    for wrap in WRAPPINGS.values():
        for word in ("letmein", "dragon", "Welcome", "4711"):
            assert word not in redact(wrap(form.replace("@", word)))


@pytest.mark.parametrize(
    "text",
    [
        *(
            "password: str",
            "    password: bytes",
            "password: Buffer",
            "Password: unchanged",
            "Password: ask Ann for it",
        ),
        *("if not password: return", "if not password: raise", "if password: break", "if password: continue"),
        *("password: Secret", "password: body", "min_password: 1000", "password: TEXT", "Password: auto-generated"),
        *("Password: string (required)", "User{Password: given, Name: name}", "\tPassword: word,", "Password: NONE"),
    ],
)
def test_a_type_or_a_remark_after_a_password_label_stays(text):
    assert redact(text) == text


@pytest.mark.parametrize("label", ["Password: ", "- **Password:** ", "User: a, Password: "])
@pytest.mark.parametrize("rest", ["", " (staging)", ", user: bob", ". Then log in."])
def test_a_password_in_prose_is_hidden_in_any_case_and_before_a_remark(label, rest):
    for wrap in WRAPPINGS.values():
        for word in ("dragon", "DRAGON", "blue-whale", "Secret"):
            assert redact(wrap(label + word + rest)) == wrap(label + MARK + rest)


@pytest.mark.parametrize("width", [64, 70])
def test_lines_from_the_middle_of_a_key_are_hidden(width):
    for wrap in WRAPPINGS.values():
        lines = [noise(width, ALNUM + "+/", line) for line in range(5)]
        hunk = f"@@ -9,3 +9,3 @@ {lines[0]}\n {lines[1]}\n-{lines[2]}\n+{lines[3]}\n {lines[4]}"
        for text in (hunk, "\n".join(lines[:2])):
            assert not any(line[8:16] in redact(wrap(text)) for line in lines)


def test_a_certificate_and_a_list_of_hashes_stay():
    for wrap in WRAPPINGS.values():
        for lines in (private_key("CERTIFICATE")[0], [noise(64, HEX, line) for line in range(3)]):
            assert redact(wrap("\n".join(lines))) == wrap("\n".join(lines))
