"""`gpuwarden events`."""

import json
import sys
import time
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from gpuwarden.cli.names import full_name
from gpuwarden.client import Client
from gpuwarden.text import printable

POLL_INTERVAL = 0.5


def _line(event: dict[str, Any]) -> str:
    when = datetime.fromtimestamp(event["time"]).strftime("%Y-%m-%d %H:%M:%S")
    owner = event.get("owner")
    whose = f" ({owner['name']})" if owner and owner["uid"] != 0 and not event.get("pod") else ""
    who = f"{full_name(event['tenant'], event)}{whose}: " if event["tenant"] else ""
    return printable(f"{when}  {event['kind']:<15}  {who}{event['message']}")


def print_events(client: Client, tenant: str | None, *, follow: bool, as_json: bool) -> None:
    query: dict[str, object] = {} if tenant is None else {"tenant": tenant}
    while True:
        path = f"/v1/events?{urlencode(query, errors='replace')}"
        for event in client.request("GET", path)["events"]:
            print(json.dumps(event) if as_json else _line(event), flush=True)
            query["after"] = event["sequence"]
        if not follow:
            # Not an error, since the tenant may be real and its events long gone.
            if tenant is not None and "after" not in query:
                print(f"gpuwarden: no recent event is about {tenant!r}", file=sys.stderr)
            return
        time.sleep(POLL_INTERVAL)
