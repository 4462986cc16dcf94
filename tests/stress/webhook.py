"""Where a soak's agent posts its events. Now and then it fails, or answers too late."""

import itertools
import json
import threading
import time
from collections import Counter
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import get_args

from gpuwarden.model.event import EventKind

TIMEOUT_SECONDS = 1


class Receiver:
    def __init__(self, counts: Counter) -> None:
        self._moods, self._mood = itertools.cycle(("refused", "taken", "late", "taken")), "taken"
        counts.update({f"webhook: posts {mood}": 0 for mood in ("taken", "refused", "late")})
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                mood = receiver._mood
                with suppress(OSError):
                    self.rfile.read(int(self.headers["Content-Length"]))
                    counts[f"webhook: posts {mood}"] += 1
                    time.sleep(2 * TIMEOUT_SECONDS * (mood == "late"))
                    self.send_response(503 if mood == "refused" else 204)
                    self.send_header("Content-Length", "0")
                    self.end_headers()

            def log_message(self, *_) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/events"
        self.config = f'[webhook]\nurl = "{url}"\ntimeout_seconds = {TIMEOUT_SECONDS}\n'
        self.config += f"kinds = {json.dumps(get_args(EventKind))}\n"  # to fill its queue

    def change_mood(self) -> None:
        self._mood = next(self._moods)

    def recover(self) -> None:
        if self._mood == "late":
            self.change_mood()
            time.sleep(TIMEOUT_SECONDS)
