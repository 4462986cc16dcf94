"""Wires the Kubernetes parts to a node, as the daemon wires control."""

import asyncio
import socket
from contextlib import AsyncExitStack
from functools import partial

from gpuwarden.config import Config
from gpuwarden.host.paths import Paths
from gpuwarden.kubernetes import Jobs
from gpuwarden.kubernetes.advertiser import Advertiser
from gpuwarden.kubernetes.allocator import Allocator
from gpuwarden.kubernetes.announcer import Announcer
from gpuwarden.kubernetes.arrivals import Arrivals
from gpuwarden.kubernetes.card_health import CardHealth
from gpuwarden.kubernetes.client import Api
from gpuwarden.kubernetes.dra.limiting import UseSync
from gpuwarden.kubernetes.dra.wiring import Driver
from gpuwarden.kubernetes.extender.publisher import publish
from gpuwarden.kubernetes.extender.report import Report
from gpuwarden.kubernetes.granting import Granting
from gpuwarden.kubernetes.handover import Handover
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.host_driver import HOST_ROOT
from gpuwarden.kubernetes.injection import Injection
from gpuwarden.kubernetes.mig_label import MigLabel
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.offers import Offers
from gpuwarden.kubernetes.plugin import Plugin
from gpuwarden.kubernetes.pod_store import PodStore, load
from gpuwarden.kubernetes.pod_sync import PodSync
from gpuwarden.kubernetes.preload_lists import PreloadLists
from gpuwarden.kubernetes.resources import of_dialects
from gpuwarden.kubernetes.stock import Stock
from gpuwarden.kubernetes.strays import report_strays
from gpuwarden.kubernetes.tenancy import Tenancy
from gpuwarden.kubernetes.waiting import SELECTOR
from gpuwarden.kubernetes.watch import Watch
from gpuwarden.node.node import Node
from gpuwarden.sim import Simulator


async def join(
    stack: AsyncExitStack, node: Node, config: Config, paths: Paths, simulator: Simulator | None
) -> Jobs:
    """Waits for nothing outside this machine. Returns the jobs to keep running."""
    settings, services = config.kubernetes, node.services
    name = settings.node or socket.gethostname().lower()
    stored = services.losses.read(paths.stored_pods, load) or []
    pod_store = PodStore(paths.stored_pods, stored, lambda: services.registry.default)
    api = await Api.open(settings.kubeconfig)
    stack.push_async_callback(api.close)

    link = partial(Link, services.problems)
    pods = Watch(api, "pods", f"spec.nodeName={name}", link("watching pods"))
    follows = settings.mode == "follow"
    granting = Granting(node, pod_store, settings.allow_raising, follows=follows)
    driver = Driver(node, config, paths, pod_store) if settings.mode == "dra" else None
    if driver:
        granting = driver.granting
    tenancy = Tenancy(node, pod_store, granting, config.containers.run_folder, pods.catch_up)
    pod_sync = PodSync(node, pod_store, tenancy, follows=follows)
    announcer = Announcer(api, name, link("sending Events"))
    node.containers.pods, services.sharing.reservations = tenancy, pod_store
    services.events.follow(announcer.hear)
    jobs: Jobs = {
        "following pods": partial(pods.run, pod_sync),
        "storing pods": pod_sync.keep_saved,
        "announcing events to Kubernetes": announcer.run,
    }

    node_object = NodeObject()
    health = CardHealth(settings.ignored_xids, node_object, services.events)
    offers = Offers(node, health)
    nodes = Watch(api, "nodes", f"metadata.name={name}", link("watching the node"))
    if not follows:
        jobs["reporting pods on other cards"] = partial(report_strays, node)
        handover = Handover(settings.handover, settings.cdi_kind, paths.handover_note)
        stack.callback(paths.handover_note.unlink, missing_ok=True)
        await asyncio.to_thread(handover.choose, list(services.sharing.cards))
        inject = partial(Injection, node, paths, simulator=simulator, handover=handover)
    if driver:
        services.sharing.reservations = driver.bookings
        uses = UseSync(driver.store, pod_sync, driver.granting.apply)
        jobs["following pods"] = partial(pods.run, uses)
        jobs |= driver.jobs(api, name, (pods, nodes), node_object, offers, inject)
    if not follows or settings.follow_mig_label:
        jobs["following the node"] = partial(nodes.run, node_object)
    if settings.follow_mig_label:
        jobs["following the MIG label"] = MigLabel(node, node_object, pod_store, offers).run
    if settings.mode == "plugin":
        stock = Stock(node, name, settings, pod_store, offers, paths.stored_refusals)
        waiting = Watch(api, "pods", SELECTOR, link("watching unscheduled pods"))
        jobs["following unscheduled pods"] = partial(waiting.run, stock.waiting)
        arrivals = Arrivals(pod_store, settings.pod_resources_socket, pods.catch_up, stock.refused)
        run_folder = config.containers.run_folder
        lists = PreloadLists(paths.preload_lists, pod_store, run_folder, HOST_ROOT)
        jobs["keeping images' preloads"] = lists.run
        allocator = Allocator(node, pod_store, arrivals, stock, inject(lists), tenancy)
        resources, folder = of_dialects(settings.dialects), settings.plugin_folder.absolute()
        plugins = {
            each.name: Plugin(each.name, folder, allocator, link(f"offering {each.name}"))
            for each in resources
            if each.is_device
        }
        advertiser = Advertiser(api, name, node_object, stock, link("publishing resources"))
        jobs["listing devices"] = partial(advertiser.list_devices, plugins, pod_store.unoffered)
        jobs["counting resources"] = partial(advertiser.publish, (pods, nodes, waiting))

        def report() -> Report:
            rules = settings.placement, services.registry.default, node.containers.settings
            return Report.of(stock.offers(), pod_store.pods.values(), *rules)

        jobs["reporting room"] = partial(publish, api, node_object, report, link("reporting room"))
        jobs |= {f"the plugin for {each}": plugin.run for each, plugin in plugins.items()}
    return jobs
