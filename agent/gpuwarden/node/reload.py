"""Takes up a changed config while the agent runs."""

from collections.abc import Callable

from gpuwarden.config import Config
from gpuwarden.discovery.operator_limits import OperatorLimits
from gpuwarden.errors import ConflictError, UserError
from gpuwarden.host.memory import host_total
from gpuwarden.node.caller import Caller
from gpuwarden.node.cap_reduction import FORCE, BelowUse, CapReduction
from gpuwarden.node.node import Node

LIVE_SECTIONS = ("containers", "default", "gpu", "gpus", "node", "slurm", "tenant", "user", "users")


class Reloader:
    def __init__(self, node: Node, config: Config, load: Callable[[], Config]) -> None:
        self._node, self._started_with, self._load = node, config, load

    def reload(self, caller: Caller, below_use: BelowUse = "drain") -> list[str]:
        """All or nothing. Returns the changed sections that only a restart takes up."""
        events = self._node.services.events
        try:
            config = self._load()
            self._apply(config, below_use, caller)
        except UserError as error:
            events.record(
                "reload_failed", f"the config in force is kept: {error}", caller=caller.name
            )
            raise
        waiting = [
            section
            for section in Config.model_fields
            if section not in LIVE_SECTIONS
            and getattr(config, section) != getattr(self._started_with, section)
        ]
        if config.containers.run_folder != self._started_with.containers.run_folder:
            waiting.append("containers.run_folder")
        later = f"; changes to {', '.join(waiting)} need a restart" if waiting else ""
        events.record("reloaded", f"the config was reloaded{later}", caller=caller.name)
        if ignored := config.ignored():
            events.record("setting_ignored", ignored, caller=caller.name)
        return waiting

    def _apply(self, config: Config, below_use: BelowUse, caller: Caller) -> None:
        node, registry = self._node, self._node.services.registry
        operator, reductions = config.operator_limits(), []
        if below_use != "force":
            self._refuse_risky_regrouping(operator)
        for tenant in registry.tenants.values():
            for card in node.cards:
                if reduction := CapReduction.between(
                    tenant, tenant, card, node.services, operator=operator
                ):
                    reductions.append(reduction)
        caller.confirm()
        registry.follow(operator)
        node.services.sharing.follow(config.gpu_config())
        node.services.sharing.swap_space = config.node.swap_bytes(host_total())
        if node.containers.settings != config.containers:
            node.containers.settings = config.containers
            registry.ask_again()
        for card in node.cards:
            if card.guard:
                card.guard.watch.expect_new_rules()
        for reduction in reductions:
            reduction.apply(below_use)
        for tenant_id in registry.tenants:
            node.publish_limits(tenant_id)

    def _refuse_risky_regrouping(self, operator: OperatorLimits) -> None:
        """A process that lands in another tenant meets a new cap, and leaves its own limits."""
        registry = self._node.services.registry
        for card in self._node.cards:
            for tenant_id, held in card.holders.items():
                old = registry.tenants[tenant_id]
                for new in (
                    registry.identify(holder.process, operator)
                    for holder in held
                    if holder.process.is_alive()
                ):
                    capped = registry.limits_if(new, None, operator).memory
                    if new.id != old.id and (capped or old.has_override or old.container):
                        raise ConflictError(
                            f"the rules would move running processes of {old.name!r} into "
                            f"{new.name!r}, under other limits; use {FORCE} to accept that"
                        )
