"""The configuration files of a one-node cluster."""

import json
import secrets
import sys
from pathlib import Path

from cluster.machine import API_ADDRESS, NODE_ADDRESS
from gpuwarden.host.paths import Paths
from runtimes.images import DRIVER, reference

NODE = "gpu-node"
WHOLE_MIB = 81559  # Of each simulated card.
ETC = "/etc/kubernetes"
# One pair serves as authority, as the servers' certificate, and to sign service accounts' tokens.
CERTIFICATE, KEY = f"{ETC}/cluster.crt", f"{ETC}/cluster.key"
AUDIT_LOG = "/run/audit.log"
USERS = {
    "admin": ("admin", "system:masters"),
    "kubelet": (f"system:node:{NODE}", "system:nodes"),
    "scheduler": ("system:kube-scheduler", "system:authenticated"),
}

CONTAINERD = f"""
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{reference("pause")}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d" }}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {{ BinaryName = "/usr/bin/simulated-nvidia-runtime" }}
"""
RUNTIME = f"""#!/bin/sh
case " $* " in *" create "*)
    exec {sys.executable} -I -S {Path(__file__).with_name("toolkit.py")} \\
        {DRIVER.parent.absolute()} {Paths().simulator} "$@"
esac
exec runc "$@"
"""
NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "ptp",
    "ipam": {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]},
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": NODE_ADDRESS,
    "tlsCertFile": CERTIFICATE,
    "tlsPrivateKeyFile": KEY,
    "authorization": {"mode": "AlwaysAllow"},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "resolvConf": "",
    "clusterDNS": [API_ADDRESS],  # Nobody asks it, but with none each pod gets warnings.
    "oomScoreAdj": 0,
    "maxOpenFiles": 4096,
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    # How full the machine's disk is has nothing to do with the tests.
    "localStorageCapacityIsolation": False,
    "evictionHard": {"memory.available": "1Mi"},
    "imageGCHighThresholdPercent": 100,
}
# Every request by a service account, so that a test can see what RBAC allowed and refused.
AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


def kubeconfig(user: str) -> str:
    return f"{ETC}/{user}.conf"


def _kubeconfig(token: str) -> dict:
    server = {"server": f"https://{API_ADDRESS}", "certificate-authority": CERTIFICATE}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
    }


def files() -> dict[str, str]:
    tokens = {user: secrets.token_hex() for user in USERS}
    documents = {kubeconfig(user): _kubeconfig(token) for user, token in tokens.items()} | {
        "/etc/cni/net.d/pods.conf": NETWORK,
        f"{ETC}/kubelet.yaml": KUBELET,
        f"{ETC}/audit.yaml": AUDIT,
    }
    return {path: json.dumps(document) for path, document in documents.items()} | {
        "/etc/containerd/config.toml": CONTAINERD,
        "/usr/bin/simulated-nvidia-runtime": RUNTIME,
        f"{ETC}/tokens.csv": "".join(
            f"{tokens[user]},{name},{user},{group}\n" for user, (name, group) in USERS.items()
        ),
    }
