"""The agent's webhook, against a receiver on loopback."""

import signal

from hook_server import KEY, receiver
from waiting import eventually


def test_events_arrive_once_the_url_is_there_and_a_hung_receiver_delays_no_stop(rig):
    url_file = rig.directory / "url"
    rig.start_agent(config=f'[control]\nold = 1\n[webhook]\nurl_file = "{url_file}"')

    def problems() -> str:
        return str(rig.client.request("GET", "/healthz")["problems"])

    eventually(lambda: "webhook.url_file: cannot read" in problems())
    with receiver() as server:
        url_file.write_text(server.url + "\n")
        eventually(lambda: server.posts and "webhook" not in problems())
        assert server.posts[0][1]["event"]["kind"] == "setting_ignored"

        server.answer, server.drip = b"", b"a"
        rig.client.request("POST", "/v1/reload")
        eventually(lambda: sum("setting_ignored" in p["text"] for _, p in server.posts) == 2)
        assert "webhook" not in str(server.posts)
        assert KEY not in str(rig.client.request("GET", "/v1/events"))
        rig.agent.send_signal(signal.SIGTERM)
        assert rig.agent.wait(5) == 0  # The post has 10 s.
    assert KEY not in rig.log()
