"""Claims as the scheduler allocates them, and stand-ins for what a DRA driver talks to."""

import uuid
from pathlib import Path

import grpc

from gpuwarden.kubernetes.protocol import messages
from kubernetes.documents import container, pod
from kubernetes.stand_ins import ApiServer, _Handler

DRIVER, PACKAGE = "gpu.gpuwarden.io", "k8s.io.kubelet.pkg.apis.dra.v1"


def config(source="FromClaim", **parameters) -> dict:
    return {"source": source, "opaque": {"driver": DRIVER, "parameters": parameters}}


def claim(name: str, device: str, cores=10, memory="1Gi", **parameters) -> dict:
    result = {"request": "gpu", "driver": DRIVER, "pool": "n1", "device": device}
    result["consumedCapacity"] = {"cores": str(cores), "memory": memory}
    uid = str(uuid.uuid5(uuid.NAMESPACE_URL, name))
    return {
        "metadata": {"name": name, "namespace": "ml", "uid": uid},
        "status": {
            "allocation": {"devices": {"results": [result], "config": [config(**parameters)]}}
        },
    }


def pod_using(name: str, claim_name: str, containers=("main",), init=()) -> dict:
    def using(names):
        return [container(each) | {"resources": {"claims": [{"name": "gpu"}]}} for each in names]

    document = pod(name, *using(containers), init=using(init))
    document["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": claim_name}]
    return document


def pod_with(name: str, **claims_by_container: list[str]) -> dict:
    containers = [
        container(each) | {"resources": {"claims": [{"name": claim} for claim in claims]}}
        for each, claims in claims_by_container.items()
    ]
    document = pod(name, *containers)
    names = sorted({claim for claims in claims_by_container.values() for claim in claims})
    document["spec"]["resourceClaims"] = [{"name": n, "resourceClaimName": n} for n in names]
    return document


def call(socket: Path, verb: str, *claims: dict) -> dict:
    """As the kubelet does. The answers are by the claim's name."""
    names = [{k: each["metadata"][k] for k in ("namespace", "name", "uid")} for each in claims]
    method = f"Node{verb}Resources"
    request = messages[f"{PACKAGE}.{method}Request"](claims=names).SerializeToString()
    with grpc.insecure_channel(
        f"unix:{socket}", [("grpc.use_local_subchannel_pool", 1)]
    ) as channel:
        stub = channel.unary_unary(f"/{PACKAGE}.DRAPlugin/{method}")
        answer = stub(request, timeout=30, wait_for_ready=True)
    answers = messages[f"{PACKAGE}.{method}Response"].FromString(answer).claims
    return {each["name"]: answers[each["uid"]] for each in names}


class DraApiServer(ApiServer):
    def __init__(self) -> None:
        super().__init__()
        self.RequestHandlerClass = _DraHandler
        self.objects |= {"resourceslices": {}, "resourceclaims": {}}
        self.writes, self.has_gate = 0, True

    def devices(self) -> list[dict]:
        slices = list(self.objects["resourceslices"].values())
        return [device for each in slices for device in each["spec"].get("devices", ())]


class _DraHandler(_Handler):
    def do_GET(self) -> None:
        if name := self.path.partition("/resourceclaims/")[2]:
            self._answer(self.server.objects["resourceclaims"][name])
        else:
            super().do_GET()

    def do_POST(self) -> None:
        if "resourceslices" in self.path:
            self.do_PUT()
        else:
            super().do_POST()

    def do_PUT(self) -> None:
        document = self._body()
        for device in () if self.server.has_gate else document["spec"].get("devices", ()):
            del device["allowMultipleAllocations"]
            device["capacity"] = {k: {"value": v["value"]} for k, v in device["capacity"].items()}
        self.server.writes += 1
        self.server.put("resourceslices", document)
        self._answer(document)
