"""Wires the agent's parts together and runs them until it is told to stop."""

import asyncio
import gc
import logging
import resource
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

import uvloop

from gpuwarden import kubernetes
from gpuwarden.api.route import Agent
from gpuwarden.api.server import remove_socket, serving
from gpuwarden.config import Config
from gpuwarden.daemon import reporting, upkeep
from gpuwarden.daemon.agent_lock import AgentLock
from gpuwarden.daemon.runtime_files import RuntimeFiles
from gpuwarden.daemon.signals import take_signals
from gpuwarden.discovery.process_table import ProcessTable
from gpuwarden.discovery.registry import Registry
from gpuwarden.enforce.contract import MAX_GPUS
from gpuwarden.enforce.freezer import Freezer
from gpuwarden.enforce.pacer import Pacer
from gpuwarden.enforce.pauser import Pauser
from gpuwarden.enforce.scheduler import Scheduler
from gpuwarden.enforce.shim_server import ShimServer, link_socket
from gpuwarden.errors import UserError
from gpuwarden.gpu import nvml
from gpuwarden.gpu.sensors import Sensors
from gpuwarden.host import heap
from gpuwarden.host.cgroupfs import CgroupMounts
from gpuwarden.host.descriptors import reserve
from gpuwarden.host.memory import host_total
from gpuwarden.host.paths import Paths
from gpuwarden.host.procfs import in_host_pid_namespace, sees_cgroup_of_init
from gpuwarden.host.service import Notifier
from gpuwarden.host.worker import Worker
from gpuwarden.node.card import Card
from gpuwarden.node.changes import Changes
from gpuwarden.node.event_keeper import EventKeeper
from gpuwarden.node.events import Events
from gpuwarden.node.idle.watch import IdleWatch
from gpuwarden.node.node import Node
from gpuwarden.node.owner_watch import OwnerWatch
from gpuwarden.node.problems import Problems
from gpuwarden.node.queue.runs import Runs
from gpuwarden.node.recovery import recover
from gpuwarden.node.reload import Reloader
from gpuwarden.node.services import Services
from gpuwarden.node.sharing import CardSharing
from gpuwarden.node.stored import event_file, store
from gpuwarden.node.stored.event_file import StoredEvents
from gpuwarden.node.stored.losses import Losses
from gpuwarden.node.suspend.suspender import Suspender
from gpuwarden.node.swap.broker import Broker
from gpuwarden.node.usage.keeper import UsageKeeper
from gpuwarden.sim import SimulatedGpu, Simulator
from gpuwarden.telemetry.feed import Feed
from gpuwarden.text import MIB

log = logging.getLogger(__name__)

NVML_START_PATIENCE = 60.0
SCHEDULER_REPLACED = "the scheduler died or hung; it was replaced"
OUTSIDE_HOST = (
    "the agent is outside the host's PID namespace, so it limits only processes of its own, and "
    "none on a GPU that lists a pid that it cannot verify; run it on the host, or with --pid=host"
)
PRIVATE_CGROUPS = (
    "the agent is in a private cgroup namespace, so it limits no container outside its own; "
    "run it on the host, or with --cgroupns=host"
)


def run_agent(
    paths: Paths,
    load: Callable[[], Config],
    *,
    simulate: bool,
    dry_run: bool,
    gpus: Sequence[SimulatedGpu] = (),
) -> None:
    """`gpus` are the cards to simulate. With none, a running simulator keeps its own."""
    config = load()
    # Each shim holds a connection, and the usual soft limit is 1024.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    reserve.take()
    lock = AgentLock(paths)
    simulator = Simulator(paths.simulator) if simulate or gpus else None
    uvloop.run(_serve(paths, config, load, simulator, gpus, dry_run, lock))


async def _count_gpus(simulator: Simulator | None, gpus: Sequence[SimulatedGpu]) -> int:
    if simulator:
        if gpus:
            simulator.start_with(gpus)
        else:
            simulator.start()
        simulator.load_nvml()
    try:
        count = await Worker("nvml").call(nvml.start, NVML_START_PATIENCE)
    except TimeoutError:
        raise UserError("NVML does not answer; check nvidia-smi") from None
    if count > MAX_GPUS:
        log.warning("only the first %d of %d GPUs are managed", MAX_GPUS, count)
    return min(count, MAX_GPUS)


async def _serve(
    paths: Paths,
    config: Config,
    load: Callable[[], Config],
    simulator: Simulator | None,
    gpus: Sequence[SimulatedGpu],
    dry_run: bool,
    lock: AgentLock,
) -> None:
    asyncio.get_running_loop().set_exception_handler(upkeep.log_loop_error)
    notifier = Notifier()
    async with AsyncExitStack() as stack:
        losses = Losses(paths.state)
        events = Events(
            losses.read(paths.stored_events, event_file.load) or StoredEvents(complete=False)
        )
        problems = Problems(events)
        keeper = EventKeeper(paths.stored_events, events, problems)
        stack.push_async_callback(keeper.close)

        # We hold both ends, so that either child can be replaced without the other.
        turns = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        turns_in, turns_out = map(stack.enter_context, turns)
        # Early, because it resumes whatever an earlier agent left stopped.
        pacer = Pacer(paths.journal, config.control.pause.longest_stop_seconds, turns_in)
        await pacer.start()
        stack.push_async_callback(pacer.stop)
        losses.add(pacer.damaged_journals)
        scheduler = Scheduler(config.control.gate.burst_ms / 1000, turns_out)
        await scheduler.start()
        stack.push_async_callback(scheduler.stop)

        mounts = CgroupMounts.discover()
        policy, run = config.operator_limits(), config.containers.run_folder
        stored = losses.read(paths.stored_tenants, store.load) or []
        save = partial(store.save, paths.stored_tenants, known={})
        registry = Registry(stored, save, policy, mounts, run)
        join_cluster = kubernetes.load(config.kubernetes)
        count = await _count_gpus(simulator, gpus)
        device_file = str(simulator.device_file) if simulator else nvml.DEVICE_FILE_PREFIX
        influx = reporting.open_influx(config.influxdb, paths.spool, events)
        if influx:
            stack.push_async_callback(influx.close)
        telemetry = config.telemetry
        services = Services(
            registry=registry,
            sharing=CardSharing(
                paths.stored_gpus,
                losses.read(paths.stored_gpus, store.load_gpus) or {},
                config.gpu_config(),
                registry,
                events,
                dry_run=dry_run,
            ),
            process_table=ProcessTable(registry, device_file),
            shim_server=ShimServer(scheduler),
            scheduler=scheduler,
            pauser=Pauser(pacer, Freezer(mounts)),
            events=events,
            problems=problems,
            losses=losses,
            sensors=Sensors(
                count, telemetry.interval_seconds, config.dcgm, lambda *xid: node.report_xid(*xid)
            ),
            tuning=config.control.tuning(),
            dry_run=dry_run,
            on_host=in_host_pid_namespace(),
            allowance=config.control.memory.overhead_allowance_mib * MIB,
        )
        stack.callback(services.pauser.release_all)
        stack.callback(services.shim_server.close)
        feed = Feed(
            telemetry.interval_seconds,
            telemetry.history_seconds,
            hami_names=config.prometheus.hami_names,
        )
        services.sharing.swap_space = config.node.swap_bytes(host_total())
        broker = Broker(services, mounts)
        cards = [Card(index, services, broker) for index in range(count)]
        simulation = simulator.environment() if simulator else None
        suspender = Suspender(services, cards, broker, paths.state, simulation)
        stack.push_async_callback(suspender.close)
        node: Node = Node(services, cards, broker, suspender, run)
        node.containers.settings = config.containers
        stack.push_async_callback(node.containers.close)
        reloader = Reloader(node, config, load)
        stop = take_signals(reloader, events)

        # Before the first reading, so that no pod's container is taken for a plain one.
        cluster_jobs = await join_cluster(stack, node, config, paths, simulator)

        # The cards must be known before the first shim asks for its limits.
        await asyncio.gather(*(card.tick() for card in node.cards))
        await recover(node)
        suspender.review()
        listen_for_shims = partial(
            services.shim_server.listen, paths.shim_socket, paths.for_containers
        )
        listen_for_shims()
        for stale in paths.other_shim_sockets():
            stale.unlink(missing_ok=True)
        stack.callback(remove_socket, paths.shim_socket)
        usage = UsageKeeper(node, paths.stored_usage)
        stack.push_async_callback(usage.close)
        runs = Runs(node, paths.stored_queue, usage.used_lately)
        agent = Agent(node, Changes(node), runs, usage, reloader, feed, simulation)
        listen_for_calls = await stack.enter_async_context(serving(agent, paths.api_socket, config))
        makers: dict[Path, Callable[[], None]] = {
            paths.lock: lock.take_file,
            paths.api_socket: listen_for_calls,
            paths.shim_socket: listen_for_shims,
            paths.shim_link: partial(link_socket, paths.shim_socket, paths.for_containers),
        }
        files = RuntimeFiles(lock, makers, events, problems)
        events.record(
            "agent_started",
            f"watching {count} {'simulated ' if simulator else ''}GPU(s)"
            f"{', dry run' if dry_run else ''}; API at {paths.api_socket}",
        )
        if ignored := config.ignored():
            events.record("setting_ignored", ignored)
        if not services.on_host:
            events.record("agent_problem", OUTSIDE_HOST)
        if not sees_cgroup_of_init():
            problems.report("cgroup namespace", PRIVATE_CGROUPS)
        heap.stop_interning()
        # Otherwise each full collection walks every imported module, and stalls the loop.
        gc.collect()
        gc.freeze()
        gc.set_threshold(700)  # Python's own, which the command raised for the imports.
        notifier.tell("READY=1")
        stack.callback(notifier.tell, "STOPPING=1")
        restarted = "the pacer died, hung, or was ended by `release`; it was replaced"
        broker.expect_shims()
        jobs: dict[str, Callable[[], Awaitable[None]]] = {
            "forgetting ended tenants": node.sweep,
            "following owners": OwnerWatch(node).run,
            "keeping events": keeper.run,
            "answering shims": partial(services.shim_server.serve, node),
            "handing out memory": broker.run,
            "following suspended tenants": suspender.run,
            "serving the queue": runs.run,
            "recording usage": usage.run,
            "watching for idle tenants": IdleWatch(node).run,
            "feeding the watchdog": partial(
                notifier.feed_watchdog, lambda: min(card.ticked_at for card in node.cards)
            ),
            "replacing the pacer": partial(
                pacer.supervise, lambda: events.record("pacer_restarted", restarted)
            ),
            "replacing the scheduler": partial(
                scheduler.supervise,
                lambda: events.record("scheduler_restarted", SCHEDULER_REPLACED),
            ),
            "keeping the agent's files": partial(files.keep, partial(_store_again, services)),
            "giving back memory": heap.keep_tidy,
            "watching the agent's means": partial(upkeep.watch, services),
            **{f"the control of GPU {card.index}": card.run for card in node.cards},
            **cluster_jobs,
        }
        telemetry_jobs = reporting.connect(
            node, feed, config, influx, simulated=simulator is not None
        )
        await upkeep.run_until(
            stop,
            [
                *(upkeep.persist(what, job, problems) for what, job in jobs.items()),
                *(upkeep.outlive("a part of telemetry", job, problems) for job in telemetry_jobs),
            ],
        )


async def _store_again(services: Services) -> None:
    await services.registry.save_if_possible()
    async with services.registry.changing:
        for uuid in list(services.sharing.cards):
            if (override := services.sharing.override(uuid)).given():
                await services.sharing.set_override(uuid, override)
