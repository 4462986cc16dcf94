"""`gpuwarden rollback`, step by step. It works everything out before it changes anything."""

import json
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from gpuwarden.config import Config, load_config
from gpuwarden.config.files import read_text
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.discovery.rules import Rule
from gpuwarden.discovery.slurm import job_of
from gpuwarden.errors import UserError
from gpuwarden.host.paths import Paths
from gpuwarden.install import layout
from gpuwarden.install.rollback import settings, shapes, tenants
from gpuwarden.install.steps import is_locked
from gpuwarden.install.tree import Tree
from gpuwarden.model.keys import KEYS
from gpuwarden.model.tenant import Tenant
from gpuwarden.model.validation import StrictModel
from gpuwarden.node.queue import entries
from gpuwarden.node.stored import store
from gpuwarden.node.stored.files import DamagedError, read_file

T = TypeVar("T")
Document = dict[str, Any]
NO_DRA = "the earlier release has no mode dra; delete the pods with claims, and change the mode"
NEWEST_PODS, NEWEST_CLAIMS = 2, 1


class _Listing(StrictModel):
    """pods.json or claims.json, which must be read even without the Kubernetes extra."""

    version: int
    pods: tuple[Document, ...] = ()
    claims: tuple[Document, ...] = ()
    uses: Document | None = None


def roll_back(
    paths: Paths, config_file: Path | None, resume: Callable[[], None], *, dry_run: bool
) -> None:
    tree = Tree(Path("/"), dry_run)
    if not dry_run:
        if paths == Paths() and tree.has(layout.CURRENT):
            raise UserError("this release is still installed; run `gpuwarden uninstall` first")
        if is_locked(paths.lock):
            raise UserError(f"an agent is running in {paths.runtime}; stop it first")
    config = load_config(config_file)
    claims = _read(paths.stored_claims, lambda path: read_file(path, _Listing, NEWEST_CLAIMS))
    if config.kubernetes.mode == "dra" or (claims and claims.claims):
        raise UserError(NO_DRA)
    pods = _read(paths.stored_pods, lambda path: read_file(path, _Listing, NEWEST_PODS))
    stored = _read(paths.stored_tenants, store.load)
    tenants.learn_accounts(stored)
    for job in _read(paths.stored_queue, entries.load):
        if job.cancelled_by is None and job.process.is_alive():
            _drop(tree, f"the queued job {job.name or job.command} ({job.id})", "start it again")

    job_rules = _rules_for_jobs(stored, config) if config_file else []
    earlier = OperatorLimits([*config.tenant, *job_rules], config.default)
    kept = _kept_tenants(tree, stored, config, earlier)
    files = {}
    if kept or paths.stored_tenants.exists():
        records = [shapes.pruned(tenant.model_dump(mode="json"), shapes.TENANT) for tenant in kept]
        files[paths.stored_tenants] = _json(version=shapes.TENANTS_VERSION, tenants=records)
    if pods:
        for pod in filter(_is_kais, pods.pods):
            _drop(tree, f"KAI's fraction of pod {pod['namespace']}/{pod['name']}")
        records = [shapes.pruned(pod, shapes.POD) for pod in pods.pods if not _is_kais(pod)]
        files[paths.stored_pods] = _json(version=shapes.PODS_VERSION, pods=records)
    # Last, since a second try would need today's settings to work the limits out.
    if config_file and (text := _earlier_config(tree, config_file, job_rules)):
        files[config_file.absolute()] = text

    if not dry_run:
        resume()
    for path, text in files.items():
        if (before := tree.read(path)) == text.encode():
            tree.say("unchanged", path)
            continue
        if before is not None:
            tree.back_up(path)
        tree.edit(path, text.encode(), "for the earlier release")


def _read(path: Path, load: Callable[[Path], T]) -> T:
    try:
        return load(path)
    except DamagedError as error:
        raise UserError(f"{path} {error}; nothing changed") from None


def _drop(tree: Tree, subject: str, remark: str = "") -> None:
    tree.say("would drop" if tree.dry_run else "drop", subject, remark)


def _json(**document: object) -> str:
    return json.dumps(document, indent=1)


def _is_kais(pod: Document) -> bool:
    """Its fraction is stored as a cap, which the earlier agent would kill for."""
    has_fraction = bool(pod.get("fractions", {}).get("limits"))
    return has_fraction and not any(each["resources"] for each in pod["containers"])


def _rules_for_jobs(stored: list[Tenant], config: Config) -> list[Rule]:
    """Only a rule makes the earlier agent take a Slurm job, with all its steps, for one tenant."""
    operator, ids = config.operator_limits(), []
    for tenant in stored:
        job = job_of(tenant.cgroup or "/")
        is_whole = job and job.cgroup == tenant.cgroup and not job.sluid
        if job and job.id and is_whole and not operator.rule_for(tenant):
            ids.append(job.id)
    return [Rule(slurm_job=job_id) for job_id in dict.fromkeys(ids)]


def _is_out_of_reach(tenant: Tenant, operator: OperatorLimits) -> bool:
    """The earlier agent takes no cgroup that is named by a SLUID for a job."""
    job, rule = job_of(tenant.cgroup or "/"), operator.rule_for(tenant)
    return bool(job and job.sluid and job.cgroup == tenant.cgroup and (not rule or rule.slurm_job))


def _kept_tenants(
    tree: Tree, stored: list[Tenant], config: Config, earlier: OperatorLimits
) -> list[Tenant]:
    now, whole = config.operator_limits(), []
    for tenant in stored:
        if tenant.is_part:
            _drop(tree, f"the limits of {tenant.name}", "its cgroup becomes one tenant")
            continue
        cards = (None, *tenant.gpus_with_own_limits)
        given = {key for gpu in cards for key in tenants.limits_of(tenant, now, gpu).sources}
        if newer := [key for key in KEYS if key in given and key not in shapes.LIMITS]:
            _drop(tree, f"{', '.join(newer)} of {tenant.name}")
        whole.append(tenants.carried(tenant, now, earlier))

    registry = tenants.registry_of(whole, earlier, config)
    running = {tenant.id for tenant in registry.runs() if not registry.has_ended(tenant)}
    running |= {registry.enrol(process).id for process in tenants.gpu_processes()}
    kept = []
    for tenant in registry.tenants.values():
        if _is_out_of_reach(tenant, earlier):
            why = "the earlier release cannot find the jobs of Slurm 26.05"
            _drop(tree, f"the limits of {tenant.name}", why)
        is_at_risk = tenant.id in running and not registry.is_protected(tenant)
        safe = tenants.spared(tenant, earlier) if is_at_risk else tenant
        if safe != tenant:
            verb = "would spare" if tree.dry_run else "spare"
            tree.say(verb, tenant.name, "passing its memory cap will only raise a warning")
        kept.append(safe)
    return [tenant for tenant in kept if tenant.is_stored]


def _earlier_config(tree: Tree, file: Path, job_rules: list[Rule]) -> str | None:
    """None if the file can stay as it is."""
    text = read_text(file)
    document = tomllib.loads(text)
    dropped = list(settings.drop_newer(document))
    for name in dropped:
        _drop(tree, f"the setting {name}")
    for rule in job_rules:
        document.setdefault("tenant", []).append({"slurm_job": rule.slurm_job})
        tree.say("would add" if tree.dry_run else "add", f"a rule for Slurm job {rule.slurm_job}")
    if not (dropped or job_rules):
        return None
    if "#" in text:
        _drop(tree, f"the comments of {file}", "its backup keeps them")
    return settings.as_toml(document).lstrip() + "\n"
