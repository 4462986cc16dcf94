"""Wires the Kubernetes parts to a node, as the daemon wires control."""

import socket
from contextlib import AsyncExitStack
from functools import partial

from gpuwarden.config import Config
from gpuwarden.host.paths import Paths
from gpuwarden.kubernetes import Jobs
from gpuwarden.kubernetes.advertiser import Advertiser, advertise_devices
from gpuwarden.kubernetes.allocator import Allocator
from gpuwarden.kubernetes.announcer import Announcer
from gpuwarden.kubernetes.arrivals import Arrivals
from gpuwarden.kubernetes.client import Api
from gpuwarden.kubernetes.dra.limiting import UseSync
from gpuwarden.kubernetes.dra.wiring import Driver
from gpuwarden.kubernetes.granting import Granting
from gpuwarden.kubernetes.health import Link
from gpuwarden.kubernetes.injection import HOST_ROOT, Injection
from gpuwarden.kubernetes.mig_label import MigLabel
from gpuwarden.kubernetes.node_object import NodeObject
from gpuwarden.kubernetes.offers import Offers
from gpuwarden.kubernetes.plugin import Plugin
from gpuwarden.kubernetes.pod_store import PodStore, load
from gpuwarden.kubernetes.pod_sync import PodSync
from gpuwarden.kubernetes.preload_lists import PreloadLists
from gpuwarden.kubernetes.resources import of_dialects
from gpuwarden.kubernetes.tenancy import Tenancy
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

    node_object, offers = NodeObject(), Offers(node, pod_store, settings.replicas)
    nodes = Watch(api, "nodes", f"metadata.name={name}", link("watching the node"))
    if driver:
        services.sharing.reservations = driver.bookings
        uses = UseSync(driver.store, pod_sync, driver.granting.apply)
        jobs["following pods"] = partial(pods.run, uses)
        inject = partial(Injection, node, paths, simulator=simulator)
        jobs |= driver.jobs(api, name, (pods, nodes), node_object, offers, inject)
    if not follows or settings.follow_mig_label:
        jobs["following the node"] = partial(nodes.run, node_object)
    if settings.follow_mig_label:
        jobs["following the MIG label"] = MigLabel(node, node_object, pod_store, offers).run
    if settings.mode == "plugin":
        arrivals = Arrivals(pod_store, settings.pod_resources_socket, pods.catch_up)
        run_folder = config.containers.run_folder
        lists = PreloadLists(paths.preload_lists, pod_store, run_folder, HOST_ROOT)
        jobs["keeping images' preloads"] = lists.run
        injection = Injection(node, paths, lists, simulator)
        allocator = Allocator(
            node, pod_store, arrivals, offers, injection, tenancy, settings.placement
        )
        resources, folder = of_dialects(settings.dialects), settings.plugin_folder.absolute()
        plugins = {
            each: Plugin(each.name, folder, allocator, link(f"offering {each.name}"))
            for each in resources
            if each.is_device
        }
        advertiser = Advertiser(api, name, node_object, offers, link("publishing resources"))
        counted = [each for each in resources if not each.is_device]
        jobs["listing devices"] = partial(advertise_devices, offers, plugins, pod_store.unoffered)
        jobs["counting resources"] = partial(advertiser.run, counted, (pods, nodes))
        jobs |= {f"the plugin for {each.name}": plugin.run for each, plugin in plugins.items()}
    return jobs
