"""Usage: browser.py USER PORT TOKEN

Starts a person's server. Then it runs each line, a cell in JSON, and prints its output.
An empty cell ends the kernel, and the next one starts another.
"""

import json
import sys
import time
import uuid

import requests
import websocket

user, port, token = sys.argv[1:]
HUB = f"http://127.0.0.1:8081/hub/api/users/{user}"
SERVER = f"127.0.0.1:{port}/user/{user}/api/kernels"


def post(url: str, **body) -> requests.Response:
    """It waits for a server that does not listen yet."""
    for _ in range(300):
        try:
            answer = requests.post(url, json=body, headers={"Authorization": f"token {token}"})
        except requests.ConnectionError:
            time.sleep(0.2)
        else:
            answer.raise_for_status()
            return answer
    sys.exit(f"nothing listens at {url}")


def run(cell: str) -> str:
    header = {"msg_id": uuid.uuid4().hex, "msg_type": "execute_request", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    channels.send(json.dumps(request | {"content": {"code": cell, "silent": False}}))
    output = ""
    while True:
        message = json.loads(channels.recv())
        if message["parent_header"].get("msg_id") == header["msg_id"]:
            content = message["content"]
            if content.get("execution_state") == "idle":
                return output
            if message["channel"] == "iopub":
                output += content.get("text", "") + "\n".join(content.get("traceback", ()))


post(HUB)
post(f"{HUB}/server", port=int(port))
token = post(f"{HUB}/tokens").json()["token"]
headers = {"Authorization": f"token {token}"}
kernel = None
for cell in map(json.loads, sys.stdin):
    if kernel is None:
        kernel = post(f"http://{SERVER}").json()["id"]
        channels = websocket.create_connection(
            f"ws://{SERVER}/{kernel}/channels", 60, header=headers
        )
    if not cell:
        requests.delete(f"http://{SERVER}/{kernel}", headers=headers).raise_for_status()
        kernel = None
    print(json.dumps(cell and run(cell)), flush=True)
