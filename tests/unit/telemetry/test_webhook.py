"""The webhook's queue on a virtual clock, and single posts to a server on loopback."""

import asyncio
import json
import re
import ssl
from itertools import pairwise

import pytest
from typer.testing import CliRunner

import virtual_loop
from gpuwarden.cli.main import app
from gpuwarden.config.sections import WebhookSettings
from gpuwarden.errors import BadInputError
from gpuwarden.model.event import Event
from gpuwarden.node.events import Events
from gpuwarden.node.problems import Problems
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.telemetry.webhook import MOST_TRIES, MOST_WAITING, Webhook, document
from gpuwarden.telemetry.webhook_post import Failure, Poster
from hook_server import KEY, receiver
from loopback import make_certificate, reserve_port

URL = f"http://127.0.0.1/{KEY}"  # never posted to
DOWN = Failure("it answers 503")


class Bed:
    def __init__(self, monkeypatch, **settings) -> None:
        self.failure, self.tried_at, self.taken = None, [], []
        self.events = Events(StoredEvents())
        self.problems = Problems(self.events)
        monkeypatch.setattr(Poster, "post", self._post)
        self._webhook = Webhook(WebhookSettings(url=URL, **settings), "n", self.problems)
        self.events.follow(self._webhook.hear)

    async def _post(self, body):
        self.tried_at.append(asyncio.get_running_loop().time())
        if not self.failure:
            self.taken.append(json.loads(body))
        return self.failure

    def play(self, script) -> None:
        async def both():
            running = asyncio.create_task(self._webhook.run())
            await script()
            await asyncio.sleep(3600)
            assert running.cancel()

        virtual_loop.run(both())

    def messages(self) -> list[str]:
        return [post["event"]["message"] for post in self.taken]


@pytest.mark.parametrize(("kinds", "sent"), [(None, "xid"), (["reloaded"], "reloaded")])
def test_routine_events_are_posted_only_if_asked_for(monkeypatch, kinds, sent):
    bed = Bed(monkeypatch, kinds=kinds)

    async def script():
        for kind in ("reloaded", "xid"):
            bed.events.record(kind, kind)

    bed.play(script)
    assert bed.messages() == [sent]


def test_an_outage_backs_off_shows_as_a_problem_and_is_not_posted_itself(monkeypatch):
    bed = Bed(monkeypatch, kinds=["xid", "agent_problem", "agent_recovered"])

    async def script():
        bed.failure = DOWN
        bed.events.record("xid", "first")
        await asyncio.sleep(130)
        assert bed.problems.listed() == ["the webhook takes no events: it answers 503"]
        bed.problems.report("disk", "second")
        bed.failure = None

    bed.play(script)
    assert [b - a for a, b in pairwise(bed.tried_at)] == [1, 2, 4, 8, 16, 32, 60, 60, 0]
    assert bed.messages() == ["first", "second"] and bed.problems.listed() == ["second"]
    assert bed.events.counts == {"xid": 1, "agent_problem": 2, "agent_recovered": 1}


@pytest.mark.parametrize(
    ("failure", "tries", "seconds"),
    [
        (DOWN, MOST_TRIES, 243),
        (Failure("it answers 429", retry_after=100), MOST_TRIES, 900),
        (Failure("it answers 400", is_final=True), 1, 0),
    ],
)
def test_an_event_is_given_up_and_the_next_post_says_so(monkeypatch, failure, tries, seconds):
    bed = Bed(monkeypatch)

    async def script():
        bed.failure = failure
        bed.events.record("xid", "lost")
        await asyncio.sleep(3600)
        assert (len(bed.tried_at), bed.tried_at[-1]) == (tries, seconds)
        assert "dropped 1 event" in bed.problems.listed()[1]
        bed.failure = None
        bed.events.record("xid", "next")

    bed.play(script)
    [post] = bed.taken
    assert post["dropped"] == 1 and "1 other event(s) were dropped" in post["text"]
    assert not bed.problems.listed()


def test_a_flood_is_bounded_and_counted_and_pushes_out_no_kill(monkeypatch):
    bed = Bed(monkeypatch)

    async def script():
        bed.failure = DOWN
        bed.events.record("memory_kill", "kill")
        for number in range(MOST_WAITING + 99):
            bed.events.record("memory_refused", str(number))
        await asyncio.sleep(0.5)
        assert "dropped 100 event" in bed.problems.listed()[0]
        bed.failure = None

    bed.play(script)
    assert bed.messages() == ["kill", *map(str, range(100, MOST_WAITING + 99))]
    assert sum(post["dropped"] for post in bed.taken) == 100 and not bed.problems.listed()


@pytest.mark.parametrize(
    "name",
    [
        "<!channel> <@U1> @here &lt;",
        "` [a](https://a.example) `",
        "www.a.example a\u3002example mailto:a",
        "a\n\n# b\u202e",
        "a.b" * 5000,
    ],
    ids=range(5),
)
def test_a_name_stays_text_in_chat_and_whole_in_the_event(name):
    event = Event(sequence=1, time=1, kind="memory_kill", message="over 1.5 GiB", tenant=name)
    post = json.loads(document(event, "node", 0))
    [said] = re.findall(r"^gpuwarden on `node`, `memory_kill`: `([^`]*)`$", post["text"])
    assert said.isprintable() and not re.search(r"[<>&@]|[.\u3002:][a-z/]", said)
    assert len(post["text"]) < 4000 and post["event"]["tenant"] == name
    assert len(name) > 1000 or said.endswith(": over 1.5 GiB")


def post(**settings) -> Failure | None:
    poster = Poster(WebhookSettings(**settings))
    try:
        return asyncio.run(poster.post(b"{}"))
    finally:
        poster.close()


@pytest.mark.parametrize(
    ("answer", "failure"),
    [
        ("HTTP/1.1 204 -", None),
        (
            "HTTP/1.1 307 -\r\nLocation: /b",
            Failure("it answers 307, and redirects are not followed"),
        ),
        (f"HTTP/1.1 404 {KEY}", Failure("it answers 404")),
        ("HTTP/1.1 400 -", Failure("it answers 400", is_final=True)),
        ("HTTP/1.1 429 -\r\nRetry-After: 9999", Failure("it answers 429", retry_after=300)),
        (f"what is {KEY}", Failure("BadStatusLine")),
        ("HTTP/1.1 200 -" + "\r\nA: b" * 200, Failure("HTTPException")),
    ],
    ids=range(7),
)
def test_an_answer_is_judged_by_its_status_and_never_quoted(answer, failure):
    with receiver() as server:
        server.answer = f"{answer}\r\n\r\n".encode()
        assert post(url=server.url) == failure
        assert server.posts == [(f"/hooks/{KEY}?a=b", {})]


@pytest.mark.parametrize("is_in_body", [True, False])
def test_an_endless_answer_is_cut_off(is_in_body):
    with receiver() as server:
        server.answer, server.drip = b"HTTP/1.1 200 -\r\n\r\n" * is_in_body, b"a"
        failure = post(url=server.url, timeout_seconds=30 if is_in_body else 0.5)
        assert server.hung_up.wait(10)
        assert (failure is None) == is_in_body


def test_tls_is_verified_and_a_closed_port_is_named_without_the_url(tmp_path, monkeypatch):
    make_certificate(tmp_path / "crt", tmp_path / "key")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    with receiver(tls) as server, reserve_port() as closed:
        monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")
        assert "not trusted" in post(url=server.url).cause and not server.posts
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "crt"))
        assert post(url=server.url) is None
        refused = post(url=f"http://127.0.0.1:{closed.getsockname()[1]}/{KEY}")
        assert refused == Failure("Connection refused")


@pytest.mark.parametrize(
    ("section", "refusal"),
    [
        (f'url = "{URL}"', None),
        (f'url = "ftp://a/{KEY}"', "webhook.url: must be like"),
        (f'url = "http://127.0.0.1:{KEY}/"', "must be like"),
        (f'url = "http://a:{KEY}@127.0.0.1/"', "no user name"),
        (f"url = {URL}", "not valid TOML"),
        (f'url_file = "{URL}"', "goes under url"),
        ('url_file = "config.toml"', "webhook.url_file: must be like"),
        (f'url_file = "missing"\n# {KEY}', "cannot read missing"),
        (f'url = "{URL}"\nurl_file = "a"', "exactly one"),
        ('kinds = ["xid"]', "exactly one"),
        (f'url = "{URL}"\nkinds = ["kill"]', "memory_kill"),
        (f'url = "{URL}\\n"', None),
    ],
)
def test_config_check_never_shows_the_url(tmp_path, monkeypatch, section, refusal):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "config.toml").write_text(f"[webhook]\n{section}\n# {KEY}")
    result = CliRunner().invoke(app, ["config", "check", "config.toml"])
    assert KEY not in f"{result.output}{result.exception}"
    if refusal:
        assert isinstance(result.exception, BadInputError) and refusal in str(result.exception)
    else:
        assert json.loads(result.output)["webhook"]["url"] == "**********"
