"""A network that inspects traffic: a certificate authority and a proxy of the test's own, all on loopback."""

import asyncio
import base64
import ssl
from contextlib import suppress
from types import SimpleNamespace

import pytest
import trustme

from bridge.daemon.discord.account import look_up_account
from bridge.daemon.settings.loading import load_settings
from bridge.demo.discord import File
from bridge.errors import BridgeError


async def relay(reader, writer, port):
    async def copy(source, target):
        with suppress(OSError):
            while data := await source.read(65536):
                target.write(data)
        target.close()

    far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))


@pytest.fixture
async def network(rig, monkeypatch):
    """Discord's address is one where nothing speaks TLS, so only the proxy can lead there."""
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(rig.home / "ca.pem")
    port = int(rig.discord.origin.rpartition(":")[2])
    front = await asyncio.start_server(lambda *streams: relay(*streams, port), "127.0.0.1", 0, ssl=context)
    front_port = front.sockets[0].getsockname()[1]

    async def tunnel(reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        if request.startswith(b"CONNECT") and base64.b64encode(b"me:p@ss") in request:
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await relay(reader, writer, front_port)
        else:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            writer.close()

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    for name in ("https_proxy", "all_proxy", "ALL_PROXY", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:p%40ss@{address}")
    monkeypatch.setenv("SSL_CERT_FILE", str(rig.home / "ca.pem"))
    rig.discord.origin = f"https://127.0.0.1:{port}"
    rig.config["discord"] = rig.discord.config() | {"gateway_url": f"wss://127.0.0.1:{port}/gateway"}
    yield SimpleNamespace(proxy=address, direct_url=rig.discord.api_url.replace(str(port), str(front_port)))
    front.close()
    proxy.close()


async def ask(rig):
    settings = load_settings(rig.write_config()).discord
    return (await asyncio.to_thread(look_up_account, settings.token, settings.api_url)).bot_name


@pytest.mark.slow
async def test_rest_the_gateway_and_attachments_use_the_proxy_and_the_systems_certificates(rig, network):
    # As with python.org's Python on a Mac, OpenSSL has no certificates. Only the system's store has ours.
    rig.env |= dict.fromkeys(["SSL_CERT_FILE", "SSL_CERT_DIR"], str(rig.home / "nothing"))
    await rig.start(prelude=f"from truststore import _openssl; _openssl._CA_FILE_CANDIDATES = ['{rig.home}/ca.pem']")
    _, thread = await rig.idle_chat()
    await rig.reaction(rig.discord.say(thread, "See this", files=[File("shot.png", b"pixels")]), "✅")
    assert [path.read_bytes() for path in rig.home.glob("**/attachments/*")] == [b"pixels"]
    await rig.discord.until(lambda: rig.discord.commands)
    asked = await rig.discord.command(thread, "status")
    await rig.discord.until(lambda: "Routes for replies" in asked.text)


@pytest.mark.parametrize(
    ("name", "scheme"), [("HTTPS_PROXY", "http://"), ("https_proxy", ""), ("ALL_PROXY", "http://")]
)
@pytest.mark.first_case_quick
async def test_setup_and_doctor_obey_each_usual_variable(rig, network, monkeypatch, name, scheme):
    monkeypatch.delenv("HTTPS_PROXY")
    monkeypatch.setenv(name, f"{scheme}me:p%40ss@{network.proxy}")
    assert await ask(rig) == "bridge"


@pytest.mark.parametrize("name", ["NO_PROXY", "HTTPS_PROXY"])
@pytest.mark.first_case_quick
async def test_an_exempt_host_is_reached_directly_as_it_is_with_a_socks_proxy(rig, network, monkeypatch, name):
    monkeypatch.setenv("HTTPS_PROXY", network.proxy)  # which would refuse, with no password
    monkeypatch.setenv(name, "127.0.0.1" if name == "NO_PROXY" else f"socks5://{network.proxy}")
    rig.config["discord"]["api_url"] = network.direct_url
    assert await ask(rig) == "bridge"


async def test_an_unknown_certificate_is_refused_and_not_blamed_on_the_network(rig, network, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(BridgeError, match="does not trust its certificate; check the clock"):
        await ask(rig)


@pytest.mark.slow
async def test_a_refusing_proxy_is_named_and_its_password_is_not(rig, network):
    rig.env["HTTPS_PROXY"] = f"http://me:hunter2@{network.proxy}"
    await rig.start(wait=False)
    await rig.discord.until(lambda: "the proxy answered with error 407" in rig.log)
    assert "hunter2" not in rig.log + str(await rig.status())
