"""The route of usage reports."""

from gpuwarden.api.route import Call, Route
from gpuwarden.node.usage.views import UsageQuery, UsageReport


async def usage(call: Call) -> UsageReport:
    """Who used what in a period. A user gets only their own."""
    report = await call.usage.report(call.caller, call.query)
    report.simulated = call.simulation is not None
    return report


ROUTES = (Route("GET", "/v1/usage", usage, UsageReport, UsageQuery, access="own"),)
