# Each rule is a query (A), the last value of each of its series (B), and a threshold (C).
apiVersion: 1

groups:
  - orgId: 1
    name: gpuwarden
    folder: gpuwarden
    interval: 1m
    rules:
      - uid: gpuwarden-off-target
        title: Tenant off target
        for: 5m
        noDataState: OK
        execErrState: Error
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.tenant }}
            is {{ printf "%+.0f" $values.B.Value }} points off its target
            on {{ $labels.node }} GPU {{ $labels.gpu }}. Its dashboard's State panel says why.
        condition: C
        data:
          - refId: A
            datasourceUid: gpuwarden
            relativeTimeRange: { from: 120, to: 0 }
            model:
              refId: A
              rawQuery: true
              resultFormat: time_series
              # InfluxQL has no conditional. This is the mean gap, except that a shortfall is
              # multiplied by 0 unless the tenant wanted more for nine tenths of the time.
              query: >-
                SELECT (mean("gap") + abs(mean("gap"))) / 2
                + (mean("gap") - abs(mean("gap"))) / 2 * floor(mean("wanting") + 0.1) AS "points"
                FROM (SELECT "usage_percent" - "target_percent" AS "gap",
                "throttled" | "share_unmet" AS "wanting"
                FROM "gpuwarden_tenant" WHERE $timeFilter AND "target_percent" > 0
                GROUP BY "tenant", "namespace", "node", "gpu", "tenant_id")
                WHERE $timeFilter GROUP BY "tenant", "namespace", "node", "gpu", "tenant_id"
          - &last
            refId: B
            datasourceUid: __expr__
            model: { refId: B, type: reduce, expression: A, reducer: last, settings: { mode: dropNN } }
          - refId: C
            datasourceUid: __expr__
            model:
              refId: C
              type: threshold
              expression: B
              conditions: [evaluator: { type: outside_range, params: [-5, 5] }]

      - uid: gpuwarden-near-memory-cap
        title: Tenant near its memory cap
        for: 2m
        noDataState: OK
        execErrState: Error
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.tenant }}
            holds {{ printf "%.0f" $values.B.Value }} % of its memory cap
            on {{ $labels.node }} GPU {{ $labels.gpu }}.
        condition: C
        data:
          - refId: A
            datasourceUid: gpuwarden
            relativeTimeRange: { from: 60, to: 0 }
            model:
              refId: A
              rawQuery: true
              resultFormat: time_series
              query: >-
                SELECT 100 * last("memory_used_bytes") / last("memory_limit_bytes") AS "percent"
                FROM "gpuwarden_tenant" WHERE $timeFilter AND "memory_limit_bytes" > 0
                GROUP BY "tenant", "namespace", "node", "gpu", "tenant_id"
          - *last
          - refId: C
            datasourceUid: __expr__
            model:
              refId: C
              type: threshold
              expression: B
              conditions: [evaluator: { type: gt, params: [90] }]

      - uid: gpuwarden-agent-silent
        title: Agent silent
        for: 1m
        # After a day the node leaves the query's answer. This keeps its alert for a year more.
        missing_series_evals_to_resolve: 525600
        noDataState: NoData
        execErrState: Error
        labels: { severity: critical }
        annotations:
          summary: >-
            The agent on {{ $labels.node }} has written nothing for over 2 minutes.
            If it is down, limits there are not enforced.
        condition: C
        data:
          - refId: A
            datasourceUid: gpuwarden
            # A node with no points in range is not in the answer at all.
            relativeTimeRange: { from: 86400, to: 0 }
            model:
              refId: A
              rawQuery: true
              resultFormat: time_series
              # Three buckets, because the newest may have only just begun.
              query: >-
                SELECT moving_average(count("uptime_seconds"), 3) AS "points"
                FROM "gpuwarden_agent" WHERE $timeFilter GROUP BY time(1m), "node" fill(0)
          - *last
          - refId: C
            datasourceUid: __expr__
            model:
              refId: C
              type: threshold
              expression: B
              conditions: [evaluator: { type: lt, params: [0.1] }]

      - uid: gpuwarden-xid
        title: XID error
        for: 0s
        noDataState: OK
        execErrState: Error
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} reported an XID error in the last 10 minutes.
            Its dashboard's Events panel has the number.
        condition: C
        data:
          - refId: A
            datasourceUid: gpuwarden
            relativeTimeRange: { from: 600, to: 0 }
            model:
              refId: A
              rawQuery: true
              resultFormat: time_series
              query: >-
                SELECT sum("xid_errors") AS "errors"
                FROM "gpuwarden_gpu" WHERE $timeFilter GROUP BY "node", "gpu"
          - *last
          - refId: C
            datasourceUid: __expr__
            model:
              refId: C
              type: threshold
              expression: B
              conditions: [evaluator: { type: gt, params: [0] }]
