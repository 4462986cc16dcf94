"""The route of usage reports."""

from gpuwarden.api.route import Route

ROUTES: tuple[Route, ...] = ()
