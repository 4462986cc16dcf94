"""Commands and their flags. Each imports what it needs, so that the small ones start quickly."""

import gc
import io
import json
import math
import os
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from gpuwarden import __version__
from gpuwarden.cli.bench import bench
from gpuwarden.cli.gpu import gpu_app
from gpuwarden.cli.mig import mig_app
from gpuwarden.cli.options import (
    Json,
    OnlySay,
    Simulate,
    client,
    given,
    limit_flags,
)
from gpuwarden.cli.queue import queue_app
from gpuwarden.cli.rollback import rollback
from gpuwarden.cli.suspend import resume, resume_everyone, suspend
from gpuwarden.cli.usage import usage
from gpuwarden.client import Client, tenant_path
from gpuwarden.errors import BadInputError, UserError
from gpuwarden.host.paths import Paths
from gpuwarden.text import printable

app = typer.Typer(
    help="Hold containers and jobs to their share of an NVIDIA GPU.",
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
config_app = typer.Typer(help="Work with config files.", rich_markup_mode=None)
app.add_typer(config_app, name="config")
app.add_typer(gpu_app, name="gpu")
app.add_typer(mig_app, name="mig")
app.add_typer(queue_app, name="queue")


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"gpuwarden {__version__}" if version else context.get_help())
        raise typer.Exit


@app.command()
def demo(
    seconds: Annotated[float, typer.Option(min=3, max=3600, help="How long to run.")] = 20,
    simulate: Simulate = False,
    swap: Annotated[
        bool, typer.Option("--swap", help="Show swap instead, always on a simulated GPU.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Show two tenants with shares of 30 and 60, live. Simulates where there is no GPU."""
    from gpuwarden.cli.demo import run_demo
    from gpuwarden.cli.demo_swap import run_swap_demo

    if math.isnan(seconds):
        raise BadInputError("--seconds must be a number from 3 to 3600")
    if swap:
        run_swap_demo(seconds, as_json=as_json)
    else:
        run_demo(seconds, simulate=simulate, as_json=as_json)


@app.command()
def agent(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML config.")] = None,
    simulate: Simulate = False,
    simulate_gpus: Annotated[
        int | None, typer.Option(metavar="N", help="Simulate this many GPUs.")
    ] = None,
    simulate_memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Simulate GPUs of this size, such as 16Gi.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report, but touch nothing.")] = False,
) -> None:
    """Run the node agent in the foreground."""
    from gpuwarden.config import load_config
    from gpuwarden.daemon.log_stream import start_logging
    from gpuwarden.daemon.main import run_agent
    from gpuwarden.host import heap
    from gpuwarden.sim.options import chosen_gpus

    gpus = chosen_gpus(simulate_gpus, simulate_memory)
    paths = Paths.from_environment()
    heap.keep_compact()  # Before the log's thread.
    start_logging()
    run_agent(
        paths,
        lambda: load_config(config or paths.found_config()),
        simulate=simulate,
        dry_run=dry_run,
        gpus=gpus,
    )


@app.command(hidden=True)
def extender(
    tls: Annotated[Path, typer.Option(metavar="FOLDER", help="With tls.crt and tls.key.")],
    scheduler: Annotated[str, typer.Option(help="Its name, and its service account's.")],
    namespace: Annotated[str, typer.Option(help="The scheduler's.")],
    host: str = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8443,
) -> None:
    """Run the Kubernetes scheduler extender. The chart starts it."""
    from gpuwarden.daemon.log_stream import start_logging
    from gpuwarden.kubernetes import run_extender

    start_logging()
    run_extender(host, port, tls, namespace, scheduler)


@app.command()
def reload(
    force: Annotated[
        bool, typer.Option("--force", help="Treat caps below current use as overruns.")
    ] = False,
) -> None:
    """Make the agent read its config again."""
    waiting = client().request("POST", f"/v1/reload?force={force}")["need_restart"]
    print("Reloaded." + (f" Changes to {', '.join(waiting)} need a restart." if waiting else ""))


@app.command()
def acknowledge() -> None:
    """Accept the loss of stored files that the agent found damaged."""
    files = client().request("POST", "/v1/acknowledge")["files"]
    kept = printable(", ".join(files))
    print(f"Acknowledged. The damaged files are kept as {kept}." if files else "Nothing was lost.")


@app.command()
def install(
    dry_run: OnlySay = False,
    simulate: Simulate = False,
    no_start: Annotated[bool, typer.Option("--no-start", help="Only put files in place.")] = False,
    host: Annotated[
        bool | None,
        typer.Option(
            "--host/--no-host",
            help="Give the shim to every GPU process on the host. The choice is kept.",
            show_default=False,
        ),
    ] = None,
) -> None:
    """Set up the service, and the shim for containers. Run it again after an upgrade."""
    from gpuwarden.install import install

    install(dry_run=dry_run, simulate=simulate, start=not no_start, on_host=host)


@app.command()
def uninstall(dry_run: OnlySay = False) -> None:
    """Remove the service. The config and stored limits are kept."""
    from gpuwarden.install import uninstall

    uninstall(dry_run=dry_run)
    if not dry_run:
        resume_everyone(Paths())


@app.command()
def doctor(
    config: Annotated[Path | None, typer.Option(metavar="FILE", help="The agent's config.")] = None,
    measure: Annotated[bool, typer.Option("--measure", help="Also hold a load at 30.")] = False,
    as_json: Json = False,
) -> None:
    """Check that this node can do what gpuwarden needs."""
    from gpuwarden.doctor import run_doctor

    paths = Paths.from_environment()
    raise typer.Exit(
        run_doctor(paths, config or paths.found_config(), measure=measure, as_json=as_json)
    )


@app.command(context_settings={"allow_interspersed_args": False})
@limit_flags
def run(
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    name: Annotated[str | None, typer.Option(help="The tenant's name.")] = None,
    gpus: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Pick this many cards that fit, and book them."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Queue until they fit. Implies --gpus 1.")
    ] = False,
    *,
    limits: dict[str, Any],
    no_shim: Annotated[bool, typer.Option("--no-shim", help="Pause it from outside.")] = False,
) -> None:
    """Run a command as a tenant. Its stdio, signals and exit code are passed on."""
    from gpuwarden.cli.run import run_tenant

    request = given(name=name, gpus=gpus, wait=wait or None) | limits
    raise typer.Exit(run_tenant(Paths.from_environment(), command, request, shim=not no_shim))


@app.command("set")
@limit_flags
def set_limits(
    tenant: Annotated[str, typer.Argument(help="Its name or id.")],
    *,
    limits: dict[str, Any],
    gpu: Annotated[str | None, typer.Option(help="Only on this GPU: its index or UUID.")] = None,
    drain: Annotated[
        bool, typer.Option("--drain", help="Below current use, refuse memory until it fits.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Below current use, treat that as an overrun.")
    ] = False,
    reset: Annotated[bool, typer.Option("--reset", help="Undo earlier changes.")] = False,
) -> None:
    """Change a tenant's limits while it runs."""
    from urllib.parse import urlencode

    from gpuwarden.cli.status import describe_limits

    if not tenant:
        raise BadInputError("name a tenant; see `gpuwarden status`")
    if reset == bool(limits):
        raise BadInputError("give either new limits, such as --cores 60, or --reset")
    path, scope = f"{tenant_path(tenant)}/limits", given(gpu=gpu, force=force, drain=drain)
    if reset:
        changed = client().request("DELETE", f"{path}?{urlencode(scope, errors='replace')}")
    else:
        changed = client().request("PATCH", path, limits | scope)
    print(describe_limits(changed))


app.command()(suspend)
app.command()(resume)
app.command()(usage)
app.command()(rollback)


@app.command()
def status(as_json: Json = False) -> None:
    """Show the GPUs, and each tenant against its limits."""
    from gpuwarden.cli.status import print_status

    node = client().request("GET", "/v1/gpus") | client().request("GET", "/v1/tenants")
    if as_json:
        print(json.dumps(node, indent=2))
    else:
        print_status(node)


@app.command()
def top(
    once: Annotated[bool, typer.Option("--once", help="Print one frame, in full.")] = False,
) -> None:
    """Watch each tenant's usage against its target, live."""
    from gpuwarden.cli.top import run_top

    run_top(client(), once=once)


@app.command()
def dashboards(folder: Path) -> None:
    """Copy the Grafana files into a new folder. They are dashboards, alerts and a compose file."""
    from gpuwarden.cli.dashboards import copy_dashboards

    copy_dashboards(folder)


@app.command()
def events(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """List recent kills, limit changes and problems."""
    from gpuwarden.cli.events import print_events

    print_events(client(), tenant, follow=follow, as_json=as_json)


@app.command()
def load(
    kind: Literal["steady", "deep", "graph"] = "steady",
    seconds: Annotated[float | None, typer.Option(min=0, help="Stop after this long.")] = None,
    interval: Annotated[float, typer.Option(min=0.01, help="Seconds between lines.")] = 1.0,
) -> None:
    """Load the GPU, and print the seconds of work completed so far."""
    from gpuwarden.load import run_load

    def report(t: float, work: float) -> None:
        print(json.dumps({"t": round(t, 4), "work": round(work, 4)}), flush=True)

    run_load(kind, seconds, report, interval)


app.command(short_help="Compare the ways of sharing a GPU on this node.")(bench)


@app.command()
def release() -> None:
    """Resume every process that gpuwarden has stopped or suspended. Works with no agent."""
    paths = Paths.from_environment()
    try:
        _undo_stops(paths)
    finally:
        resume_everyone(paths)


def _undo_stops(paths: Paths) -> None:
    from gpuwarden.enforce.pacer import release_all

    if not paths.journal.exists():
        print(f"No agent has run in {printable(str(paths.runtime))}; is GPUWARDEN_DIR right?")
        return
    resumed = release_all(paths.journal)
    print(
        f"Resumed pids {', '.join(map(str, resumed))}." if resumed else "Nothing is left stopped."
    )
    try:
        Client(paths.api_socket, timeout=1).request("GET", "/healthz")
    except UserError:
        return
    print("The agent is running and will pause tenants again; lift their limits or stop it.")


@config_app.command()
def check(file: Path) -> None:
    """Check a config file, and print the settings that it gives."""
    from gpuwarden.config import load_config

    config = load_config(file)
    config.influxdb.check_files()
    config.webhook.read_url()
    config.api.tls_context()
    if ignored := config.ignored():
        print(f"gpuwarden: {ignored}", file=sys.stderr)
    print(json.dumps(config.model_dump(mode="json", exclude_none=True), indent=2))


def _misuse(error: typer.TyperException) -> str:
    message = error.format_message().replace("Value error, ", "").rstrip(".")
    context = getattr(error, "ctx", None)
    command = context.command_path if context else "gpuwarden COMMAND"
    return f"{message}{'' if message.endswith('?') else '.'} See `{command} --help`."


def main() -> None:
    gc.set_threshold(
        100_000
    )  # Imports leave no garbage, and searching them took a fifth of a start.
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line by line, so that a failed write is met here and not while Python exits.
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        code = app(prog_name="gpuwarden", standalone_mode=False)
    except UserError as error:
        print(f"gpuwarden: {printable(str(error))}", file=sys.stderr)
        code = error.exit_code
    except typer.TyperException as error:
        print(f"gpuwarden: {printable(_misuse(error))}", file=sys.stderr)
        code = error.exit_code
    except OSError as error:
        print(f"gpuwarden: {printable(str(error))}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or exit would try the same write again.
        code = 1
    gc.freeze()  # Or exit would search them again.
    sys.exit(code)
