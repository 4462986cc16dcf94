import asyncio
import base64
import logging
from contextlib import closing
from urllib.parse import quote

import pytest
from aiohttp import web
from pydantic import ValidationError

from gpuwarden.config.sections import InfluxSettings
from gpuwarden.model.validation import explain
from influx.harness import StandIn, points
from waiting import eventually

TOKEN = "agent:Zq8/vK2+xW9mT4=="
TELLING = ("Zq8", "xW9mT4", base64.b64encode(TOKEN.encode()).decode()[8:16])


@pytest.fixture
def stays_secret(caplog):
    caplog.set_level(logging.DEBUG)

    def check(output):
        output.close()
        told = f"{caplog.text} {output.changes}"
        assert not [part for part in TELLING if part in told]

    return check


@pytest.mark.parametrize("api", ["v1", "v2"])
@pytest.mark.parametrize("status", [400, 401, 404, 500])
@pytest.mark.parametrize("spell", [str, quote, lambda text: text[:-4]], ids=["raw", "url", "cut"])
def test_an_echo_is_not_repeated(server, start, stays_secret, api, status, spell):
    server.answer = lambda write: web.json_response(
        {"message": f"bad {spell(write.headers['Authorization'])}"}, status=status
    )
    output = start(server.url, api=api, token=TOKEN)
    output.submit(points(1))
    eventually(lambda: output.changes or output.stats.rejected)
    stays_secret(output)
    assert "Zq8" not in server.writes[0].url


def test_an_echo_that_is_not_http_is_not_repeated(loop, start, stays_secret):
    async def echo(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(f"{TOKEN}\r\n\r\n".encode())
        writer.close()

    listener = loop.wait(asyncio.start_server(echo, "127.0.0.1", 0))
    output = start(f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}", token=TOKEN)
    output.submit(points(1))
    assert "cannot be reached" in output.problem()
    stays_secret(output)
    loop.call(listener.close)


def test_a_redirect_is_not_followed(loop, server, start, stays_secret):
    with closing(StandIn(loop)) as elsewhere:
        server.fail(307, headers={"Location": f"{elsewhere.url}/{TOKEN}"})
        output = start(server.url, token=TOKEN)
        output.spools(points(1))
        assert "redirects" in output.problem() and elsewhere.writes == []
    stays_secret(output)


@pytest.mark.parametrize("content", [None, f"{TOKEN}\nmore".encode(), TOKEN.encode() + b"\xff"])
def test_a_bad_token_file_is_an_outage(server, start, stays_secret, tmp_path, content):
    file = tmp_path / "token"
    if content:
        file.write_bytes(content)
    output = start(server.url, token_file=file)
    output.spools(points(1))
    assert "check the token file" in output.problem() and server.writes == []
    (tmp_path / "new").write_text(TOKEN + "\n")
    (tmp_path / "new").rename(file)
    output.reaches(written=1)
    assert server.writes[0].headers["Authorization"] == f"Token {TOKEN}"
    stays_secret(output)


def test_a_login_in_the_url_is_refused_and_not_shown():
    with pytest.raises(ValidationError, match="must not hold a password") as raised:
        InfluxSettings(url="http://agent:Zq8@127.0.0.1")
    assert "Zq8" not in explain(raised.value)


def test_the_settings_do_not_show_it():
    assert "Zq8" not in repr(InfluxSettings(url="http://127.0.0.1", token=TOKEN))
