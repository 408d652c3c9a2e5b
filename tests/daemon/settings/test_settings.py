import stat
import tomllib
import traceback

import keyring
import pytest
from keyring.errors import KeyringLocked
from pydantic import SecretStr

from bridge.daemon.project.privacy import allows_chat
from bridge.daemon.settings import Settings
from bridge.daemon.settings.loading import REPEATED_SECTIONS, SECTION_KEYS, default_config_path, load_settings
from bridge.daemon.settings.token import store_token, token_file
from bridge.errors import BridgeError, SetupError
from tests.needs import ROOT

TOKEN = "a-token." + "x7" * 20
CLEAN = f'[discord]\ntoken = "{TOKEN}"\nchannel_id = 100\nallowed_user_ids = [7, 8]\n'
NO_TOKEN = CLEAN.replace(TOKEN, "")


def load(content):
    path = default_config_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return load_settings()


def complaint(content):
    with pytest.raises(SetupError) as caught:
        load(content)
    assert TOKEN not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.fixture
def vault(monkeypatch):
    kept = {}
    monkeypatch.setattr(keyring, "set_password", lambda *key_and_value: kept.update(token=key_and_value[2]))
    monkeypatch.setattr(keyring, "get_password", lambda *_: kept.get("token"))
    return kept


def test_the_example_lists_every_key_with_its_default():
    text = (ROOT / "config.example.toml").read_text()
    listed = {name: tuple(table) for name, table in tomllib.loads(text).items()}
    assert listed == {name: keys for name, keys in SECTION_KEYS.items() if name not in REPEATED_SECTIONS}
    filled = text.replace('token = ""', f'token = "{TOKEN}"').replace("\nchannel_id = 0", "\nchannel_id = 100")
    assert load(filled.replace("allowed_user_ids = []", "allowed_user_ids = [7, 8]")) == load(CLEAN)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("100", '" 100 "').replace("[7, 8]", '["7", "8", 7]'),
        CLEAN.replace(TOKEN, f"  {TOKEN} "),
        CLEAN.replace(TOKEN, f"Bot {TOKEN}"),
        CLEAN + '[sync]\nverbosity = "Normal"\npoll_interval = "1"',
    ],
    ids=["BOM", "CRLF", "CR", "quoted ids", "spaced token", "Bot prefix", "loose values"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        (CLEAN.replace("[7, 8]", "[]"), 4, "allowed_user_ids is empty"),
        (CLEAN.replace("[7, 8]", '[\n7,\n"@me",\n]'), 4, "must be a Discord id"),
        (CLEAN.replace("100", "0"), 3, "channel_id is not set; run `cursor-bridge setup`"),
        (CLEAN.replace("channel_id = 100\n", ""), 1, "channel_id is not set"),
        (CLEAN.replace("100", "1.2e17"), 3, "must be a Discord id"),
        (CLEAN.replace("100", "true"), 3, "must be a Discord id"),
        (CLEAN.replace("100", f'"{TOKEN}"'), 3, "must be a Discord id"),
        (CLEAN.replace("channel_id", "chanel_id"), 3, "did you mean `channel_id`?"),
        (CLEAN.replace("[discord]", "[Discord]"), 1, "did you mean `discord`?"),
        (CLEAN.replace("[discord]\n", ""), 1, "put it under [discord]?"),
        (CLEAN + 'verbosity = "full"', 5, "put it under [sync]?"),
        (CLEAN + f"{TOKEN} = 1", 5, "not a setting"),
        ('_env_file = "x"\n' + CLEAN, 1, "not a setting"),
        (CLEAN.replace(f'"{TOKEN}"', TOKEN), 2, "not valid TOML"),
        (CLEAN.replace(f'"{TOKEN}"', f"“{TOKEN}”"), 2, "curly quotes"),
        (CLEAN.replace(TOKEN, f"{TOKEN} x"), 2, "copy it again"),
        (CLEAN.replace("8]", "8"), 4, "bracket"),
        (CLEAN + "channel_id = 5\n", 5, "keep only one"),
        (CLEAN + '[cursor]\ndata_path = "C:\\Users\\a"', 6, "'single quotes'"),
        (CLEAN + '[cursor]\ndata_path = "C:\\temp\\new"', 6, "'single quotes'"),
        (CLEAN + '[cursor]\ndata_path = "User"', 6, "full path"),
        (CLEAN + '[cursor]\nexclude = ["./secret"]', 6, "relative"),
        (CLEAN.encode() + b"# caf\xe9", 5, "save it as UTF-8"),
        (CLEAN.encode("utf-16"), 1, "save it as UTF-8"),
        (CLEAN + "[sync]\npoll_interval = 0", 6, "more than 0"),
        (CLEAN + "[sync]\npoll_interval = nan", 6, "must be"),
        (CLEAN + '[sync]\nverbosity = "loud"', 6, "'final', 'normal' or 'full'"),
        (CLEAN + "[delivery]\nhook_wait_minutes = 1441", 6, "at most 1440"),
        (CLEAN + '[delivery]\nroutes = ["email"]', 6, "'desktop', 'hook' or 'paste'"),
        (CLEAN + '[projects]\npath = "/a"', 5, "[[projects]]"),
        (CLEAN + '[[projects]]\npath = "/a"\nchannel_id = 1\n[[projects]]\npath = "/b"', 8, "channel_id is missing"),
        (CLEAN + '[[projects]]\npath = "/a"\nchannel_id = 1\n[[projects]]\npath = "/a/"\nchannel_id = 2', 5, "two"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 60 else "",
)
def test_a_fault_is_named_with_its_line_and_fix(content, line, words):
    message = complaint(content)
    assert message.startswith(f"{default_config_path()}, line {line}: ")
    assert words in message
    assert "\n" not in message


@pytest.mark.parametrize(
    "url",
    ["https://example.com", "http://127.0.0.1.example.com", "http://127.0.0.1@example.com", "127.0.0.1", "ws://["],
)
@pytest.mark.parametrize("key", ["api_url", "gateway_url"])
def test_the_token_cannot_be_pointed_off_the_machine(key, url):
    url = url.replace("http", "ws") if key == "gateway_url" else url
    assert "must be on this machine" in complaint(f'{CLEAN}{key} = "{url}"')


def test_loopback_urls_fractions_and_paths_are_taken(home):
    settings = load(
        f'{CLEAN}api_url = "http://[::1]:80/api/v10"\ngateway_url = "ws://localhost:1"\n'
        '[cursor]\ndata_path = "~/User"\n[delivery]\nhook_wait_minutes = 0.05'
    )
    assert (settings.discord.api_url, settings.discord.gateway_url) == ("http://[::1]:80/api/v10", "ws://localhost:1")
    assert (settings.cursor.data_path, settings.delivery.hook_wait_minutes) == (home / "User", 0.05)


def test_no_config_points_at_setup(home):
    with pytest.raises(SetupError, match="run `cursor-bridge setup`"):
        load_settings()
    with pytest.raises(SetupError, match=r"no config at .*other\.toml"):
        load_settings(home / "other.toml")
    with pytest.raises(SetupError, match="cannot be read"):
        load_settings(home)


def test_the_environment_overrides_single_keys(monkeypatch):
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__CHANNEL_ID", "5")
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__TOKEN", "other")
    monkeypatch.setenv("CURSOR_BRIDGE_DELIVERY__ROUTES", "hook, paste")
    settings = load(CLEAN)
    assert (settings.channel_ids, settings.owner_id, settings.delivery.routes) == ((5,), 7, ("hook", "paste"))
    assert settings.discord.token.get_secret_value() == "other"


@pytest.mark.parametrize("ids", ["7,8", "[7, 8]"])
def test_the_environment_may_be_the_whole_config(monkeypatch, ids):
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__TOKEN", TOKEN)
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__CHANNEL_ID", "100")
    monkeypatch.setenv("CURSOR_BRIDGE_DISCORD__ALLOWED_USER_IDS", ids)
    assert load_settings() == load(CLEAN)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("CURSOR_BRIDGE_SYNC__POLL_INTERVAL", "CURSOR_BRIDGE_SYNC__POLL_INTERVAL must be a number"),
        ("CURSOR_BRIDGE_DISCORD_TOKEN", "did you mean CURSOR_BRIDGE_DISCORD__TOKEN?"),
        ("CURSOR_BRIDGE_PROJECTS", "CURSOR_BRIDGE_PROJECTS"),
    ],
)
def test_a_fault_in_the_environment_names_the_variable(monkeypatch, name, words):
    monkeypatch.setenv(name, TOKEN)
    assert words in complaint(CLEAN)


def test_the_token_shows_in_no_dump():
    settings = load(CLEAN)
    assert TOKEN not in f"{settings} {settings!r} {settings.model_dump()} {settings.model_dump_json()}"


def test_an_open_config_with_a_token_is_tightened_with_a_warning(caplog):
    load(CLEAN)
    assert not caplog.text
    default_config_path().chmod(0o644)
    load_settings()
    assert stat.S_IMODE(default_config_path().stat().st_mode) == 0o600
    assert "open to other users" in caplog.text


def test_without_a_keyring_the_token_goes_to_an_owner_only_file():
    assert "no bot token; run `cursor-bridge setup`" in complaint(NO_TOKEN)
    assert store_token(SecretStr(TOKEN)) == str(token_file())
    assert stat.S_IMODE(token_file().stat().st_mode) == 0o600
    assert load(NO_TOKEN).discord.token.get_secret_value() == TOKEN


def test_with_a_keyring_no_file_keeps_an_older_token(vault):
    load(CLEAN)
    token_file().write_text("older")
    assert store_token(SecretStr(TOKEN)) == "the system keyring"
    assert not token_file().exists()
    assert load(NO_TOKEN).discord.token.get_secret_value() == vault["token"] == TOKEN


def test_a_locked_keyring_is_worth_a_restart(monkeypatch):
    def locked(*_):
        raise KeyringLocked

    monkeypatch.setattr(keyring, "get_password", locked)
    with pytest.raises(BridgeError, match="locked") as caught:
        load(NO_TOKEN)
    assert not isinstance(caught.value, SetupError)


def settings_with(**sections):
    return Settings(discord={"channel_id": 100, "allowed_user_ids": [7]}, **sections)


def test_a_workspace_gets_the_channel_of_its_innermost_project(home):
    paths = {"~/code": 1, "~/code/shop/": 2, "C:\\Code\\App": 1}
    settings = settings_with(projects=[{"path": path, "channel_id": channel} for path, channel in paths.items()])
    workspaces = [f"{home}/code/shop", f"{home}/code/shop/api", f"{home}/code/shopping", "c:/code/app", "/else", None]
    assert [settings.channel_for(workspace) for workspace in workspaces] == [2, 2, 1, 1, 100, 100]
    assert settings.channel_ids == (100, 1, 2)


@pytest.mark.parametrize(
    ("pattern", "workspace", "is_match"),
    [
        ("/code/shop", "/code/shop", True),
        ("/code/shop/", "/code/shop/api", True),
        ("/code/shop", "/code/shopping", False),
        ("/code/*", "/code/shop/api", True),
        ("/code/**", "/code", True),
        ("/code/[old]", "/code/[old]", True),
        ("client-*", "/code/client-a/api", True),
        ("**/shop", "/shop", True),
        ("shop", "/code/workshop", False),
        ("*", "/code", True),
        ("C:\\Code\\*", "c:\\code\\shop", True),
        ("Shop", "c:\\Code\\Shop", True),
        ("vscode-remote://ssh-remote+box/*", "vscode-remote://ssh-remote%2Bbox/srv/app", True),
        ("/srv/app", "vscode-remote://ssh-remote%2Bbox/srv/app", False),
    ],
)
def test_globs_choose_the_workspaces(pattern, workspace, is_match):
    assert allows_chat(settings_with(cursor={"include": [pattern]}).cursor, workspace) is is_match
    assert allows_chat(settings_with(cursor={"exclude": [pattern]}).cursor, workspace) is not is_match


def test_exclude_wins_even_through_a_link(home):
    (home / "secret").mkdir()
    (home / "link").symlink_to(home / "secret")
    assert not allows_chat(settings_with(cursor={"include": ["~"], "exclude": ["~/secret"]}).cursor, str(home / "link"))


def test_an_unknown_workspace_is_mirrored_only_when_nothing_is_filtered():
    filters = [{}, {"include": ["*"]}, {"exclude": ["/a"]}]
    assert [allows_chat(settings_with(cursor=cursor).cursor, None) for cursor in filters] == [True, False, False]
