"""Takes up a changed config while the agent runs."""

from collections.abc import Callable

from gpuwarden.config import Config
from gpuwarden.errors import UserError
from gpuwarden.node.node import Node
from gpuwarden.node.squeeze import BelowUse, Squeeze
from gpuwarden.tenants.policy import Policy

LIVE_SECTIONS = ("containers", "default", "tenant")


class Reloader:
    def __init__(self, node: Node, config: Config, load: Callable[[], Config]) -> None:
        self._node, self._started_with, self._load = node, config, load

    def reload(self, below_use: BelowUse = "drain") -> list[str]:
        """All or nothing. Returns the changed sections that only a restart takes up."""
        events = self._node.services.events
        try:
            config = self._load()
            self._apply(config, below_use)
        except UserError as error:
            events.record("reload_failed", f"the config in force is kept: {error}")
            raise
        waiting = [
            section
            for section in Config.model_fields
            if section not in LIVE_SECTIONS
            and getattr(config, section) != getattr(self._started_with, section)
        ]
        later = f"; changes to {', '.join(waiting)} need a restart" if waiting else ""
        events.record("reloaded", f"the config was reloaded{later}")
        return waiting

    def _apply(self, config: Config, below_use: BelowUse) -> None:
        node, registry = self._node, self._node.services.registry
        policy, squeezes = Policy(config.tenant, config.default), []
        for tenant in registry.tenants.values():
            for card in node.cards:
                if squeeze := Squeeze.between(tenant, tenant, card, node.services, policy=policy):
                    squeeze.check(below_use)
                    squeezes.append(squeeze)
        registry.follow(policy)
        node.containers.settings = config.containers
        for squeeze in squeezes:
            squeeze.apply(below_use)
        for tenant_id in registry.tenants:
            node.show_limits(tenant_id)
