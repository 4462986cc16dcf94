"""An API server and a kubelet, for what real ones cannot be made to do at a chosen moment."""

import json
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import grpc

from gpuwarden.kubernetes.protocol import handlers, messages

PLUGIN = "v1beta1.DevicePlugin"


class ApiServer(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.node = {"metadata": {"name": "n1", "resourceVersion": "0"}, "status": {}}
        self.objects = {"pods": {}, "nodes": {"n1": self.node}}
        self.events, self.is_away = [], False
        self.history, self.watches, self.lock = [], [], threading.RLock()

    def put(self, kind: str, document: dict, change="MODIFIED", *, silently=False) -> None:
        with self.lock:
            document["metadata"]["resourceVersion"] = str(len(self.history) + 1)
            self.objects[kind][document["metadata"]["name"]] = document
            if change == "DELETED":
                del self.objects[kind][document["metadata"]["name"]]
            line = json.dumps({"type": change, "object": document})
            self.history.append((None if silently else kind, line))
            for watched, lines in self.watches:
                if watched == kind and not silently:
                    lines.put(line)

    def end_watches(self, code: int) -> None:
        with self.lock:
            while self.watches:
                lines = self.watches.pop()[1]
                lines.put(json.dumps({"type": "ERROR", "object": {"code": code}}))
                lines.put(None)

    def said(self, reason: str) -> list[str]:
        return [event["message"] for event in self.events if event["reason"] == reason]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        server, kind, lines = self.server, path.rpartition("/")[2], queue.Queue()
        with server.lock:
            if "watch=true" not in query or server.is_away:
                metadata = {"resourceVersion": str(len(server.history))}
                self._answer({"metadata": metadata, "items": [*server.objects[kind].values()]})
                return
            since = int(query.partition("resourceVersion=")[2].partition("&")[0])
            for changed, line in server.history[since:]:
                if changed == kind:
                    lines.put(line)
            server.watches.append((kind, lines))
        with suppress(ConnectionError):
            self._answer(None)
            while line := lines.get():
                self.wfile.write(line.encode() + b"\n")

    def do_POST(self) -> None:
        event = self._body()
        if not self.server.is_away:
            self.server.events.append(event)
        self._answer({})

    def do_PATCH(self) -> None:
        for part, fields in self._body().items():
            for field, values in fields.items():
                self.server.node[part].setdefault(field, {}).update(values)
        self.server.put("nodes", self.server.node)
        self._answer({})

    def _body(self) -> dict:
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def _answer(self, document: dict | None) -> None:
        with suppress(ConnectionError):
            self.send_response_only(503 if self.server.is_away else 200)
            self.end_headers()
            if document is not None:
                self.wfile.write(json.dumps(document).encode())


class Kubelet:
    """Like one before 1.34, it goes on listing the pods that it has rejected."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._listed = folder, messages["v1.ListPodResourcesResponse"]()
        folder.mkdir()

    def start(self) -> None:
        for socket in self.folder.iterdir():
            socket.unlink()
        self.devices, self._channels = {}, {}
        self._server = grpc.server(ThreadPoolExecutor(4))
        listing = {"pod_resources": self._listed.pod_resources}
        self._server.add_generic_rpc_handlers(
            [
                handlers("v1beta1.Registration", Register=self._register),
                handlers("v1.PodResourcesLister", List=lambda *_: listing),
            ]
        )
        self._server.add_insecure_port(f"unix:{self.folder}/kubelet.sock")
        self._server.start()

    def stop(self) -> None:
        self._server.stop(None).wait()
        for channel in self._channels.values():
            channel.close()

    def healthy(self, resource="nvidia.com/gpu") -> list[str]:
        return [each.ID for each in self.devices.get(resource, ()) if each.health == "Healthy"]

    def list_only(self, pod: dict):
        return self._listed.pod_resources.add(
            **{k: pod["metadata"][k] for k in ("name", "namespace")}
        )

    def admit(self, pod: dict, resource="nvidia.com/gpu") -> dict[str, dict[str, str]]:
        """Returns each container's variables."""
        listed = self.list_only(pod)
        apps = {c["name"]: listed.containers.add(name=c["name"]) for c in pod["spec"]["containers"]}
        variables = {}
        for each in pod["spec"]["initContainers"] + pod["spec"]["containers"]:
            held = [h for p in self._listed.pod_resources for c in p.containers for h in c.devices]
            free = sorted(set(self.healthy(resource)) - {n for h in held for n in h.device_ids})
            count = int(each["resources"]["limits"][resource])
            choice = {"available_deviceIDs": free, "allocation_size": count}
            ids = self._call(resource, "GetPreferredAllocation", choice).deviceIDs or free[:count]
            answer = self._call(resource, "Allocate", {"devices_ids": ids})
            variables[each["name"]] = dict(answer.envs)
            if each["name"] in apps:
                apps[each["name"]].devices.add(resource_name=resource, device_ids=ids)
        return variables

    def _call(self, resource: str, method: str, container: dict):
        kind = f"v1beta1.{method.removeprefix('Get')}"
        request = messages[f"{kind}Request"](container_requests=[container])
        stub = self._channels[resource].unary_unary(f"/{PLUGIN}/{method}")
        answer = messages[f"{kind}Response"].FromString(
            stub(request.SerializeToString(), timeout=30)
        )
        [for_container] = answer.container_responses
        return for_container

    def _register(self, request, _context):
        address = f"unix:{self.folder / request.endpoint}"
        channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)])
        self._channels[request.resource_name], devices = channel, self.devices

        def follow() -> None:
            with suppress(grpc.RpcError, ValueError):
                for update in channel.unary_stream(f"/{PLUGIN}/ListAndWatch")(b""):
                    devices[request.resource_name] = (
                        messages["v1beta1.ListAndWatchResponse"].FromString(update).devices
                    )

        threading.Thread(target=follow, daemon=True).start()
        return {}
