"""The summary as JSON."""

import json
import math

from gpuwarden.bench.results.summary import Row, Summary


def value(number: float | None) -> float | str | None:
    if number is None:
        return None
    return "never" if number == math.inf else round(number, 4)


def place(row: Row) -> dict[str, str]:
    return {"experiment": row.experiment, "tenant": row.tenant, "path": row.path}


def result(row: Row) -> dict[str, object]:
    return {
        **place(row),
        "status": row.status,
        "limit_had_no_effect": row.limit_had_no_effect,
        "unit": row.unit or None,
        "figures": {
            name: {key: value(each) for key, each in stat._asdict().items()}
            for name, stat in row.stats.items()
        },
    }


def render(summary: Summary) -> str:
    thresholds = [
        {
            **place(check.row),
            "figure": check.figure,
            "bound": check.bound,
            "measured": value(check.measured),
            "verdict": check.verdict,
            "why": check.why or None,
        }
        for check in summary.checks
    ]
    document = {
        "title": summary.metadata.suite.title,
        "simulated": summary.metadata.simulated,
        "state": summary.metadata.state,
        "passed": summary.passed,
        "thresholds": thresholds,
        "results": [result(row) for row in summary.rows],
        "totals": [result(row) for row in summary.totals],
    }
    return json.dumps(document, indent=2, allow_nan=False) + "\n"
