"""`gpuwarden suspend` and `resume`, and what `release` and `uninstall` do for suspended tenants."""

import json
from typing import Annotated, Any

import typer

from gpuwarden.cli.options import Json, client
from gpuwarden.client import tenant_path
from gpuwarden.errors import BadInputError, UserError
from gpuwarden.host.paths import Paths
from gpuwarden.text import printable

Name = Annotated[str, typer.Argument(help="Its name or id.")]


def _post(tenant: str, action: str) -> dict[str, Any]:
    if not tenant:
        raise BadInputError("name a tenant; see `gpuwarden status`")
    return client().request("POST", f"{tenant_path(tenant)}/{action}")


def suspend(tenant: Name, as_json: Json = False) -> None:
    """Stop a tenant's GPU work, and move its memory to the host."""
    from gpuwarden.node.suspend.views import Suspended

    answer = _post(tenant, "suspend")
    lines = [f"  {each.in_words()}" for each in Suspended.model_validate(answer).processes]
    said = "\n".join([f"Suspended {printable(answer['name'])}.", *lines])
    print(json.dumps(answer, indent=2) if as_json else said)


def resume(tenant: Name, as_json: Json = False) -> None:
    """Let a suspended tenant run again, as soon as it has room."""
    answer = _post(tenant, "resume")
    name, obstacle = answer["name"], answer["obstacle"]
    said = f"{name} will resume when it can: {obstacle}." if obstacle else f"Resumed {name}."
    print(json.dumps(answer, indent=2) if as_json else printable(said))


def resume_everyone(paths: Paths) -> None:
    from gpuwarden.node.suspend.release import resume_all

    left = []
    for name, obstacle in resume_all(paths):
        if obstacle:
            left.append(f"{name!r} is still suspended: {obstacle}")
        else:
            print(f"Resumed {printable(name)}, which was suspended.")
    if left:
        raise UserError("; ".join([*left, "mend that, and run `gpuwarden release`"]))
