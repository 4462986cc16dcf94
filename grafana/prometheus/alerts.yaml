# Alert rules for Prometheus. Name this file under `rule_files`.
groups:
  - name: gpuwarden
    rules:
      - alert: GpuwardenShareNotMet
        expr: |
          avg_over_time(gpuwarden_tenant_share_unmet[5m]) > 0.5 and gpuwarden_tenant_processes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Neighbours keep {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.tenant }}
            below its share of {{ $labels.node }} GPU {{ $labels.gpu }}.

      - alert: GpuwardenTenantOverCap
        expr: gpuwarden_tenant_over_cap == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.tenant }}
            stays over its memory cap on {{ $labels.node }} GPU {{ $labels.gpu }}.

      # The node's series decides, since a tenant may be gone before a scrape. The tenant's only
      # adds its name, and is not read with increase(), which misses a series that begins at 1.
      - alert: GpuwardenKill
        expr: |
          (
            max_over_time(gpuwarden_tenant_memory_kills_total[10m]) > 0
            unless max_over_time(gpuwarden_tenant_memory_kills_total[10m])
              == gpuwarden_tenant_memory_kills_total offset 10m
          )
          and on (node) gpuwarden_agent_last_kill_age_seconds < 600
          or on (node) gpuwarden_agent_last_kill_age_seconds < 600
        labels: {severity: warning}
        annotations:
          summary: >-
            The agent on {{ $labels.node }} ended a process{{ with $labels.tenant }} of
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ . }}{{ end }}.
            `gpuwarden events` says why.

      - alert: GpuwardenCardUnreadable
        expr: gpuwarden_gpu_readable == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} cannot be read,
            so nothing on it is paused or killed.

      - alert: GpuwardenCardFault
        expr: gpuwarden_gpu_last_fault_age_seconds < 3600
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.node }} GPU {{ $labels.gpu }} reported an XID error in the last hour.
            `gpuwarden events` has its number.

      # Not by power: a busy card is at its power limit all day.
      - alert: GpuwardenCardSlowed
        expr: gpuwarden_gpu_slowed_by_heat == 1 or gpuwarden_gpu_slowed_by_hardware == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Heat or a hardware fault lowers the clocks of {{ $labels.node }} GPU {{ $labels.gpu }}.

      # The first part holds while the target exists. The second finds an agent whose pod is gone
      # or whose job has another name, unless kube-state-metrics shows that its node was removed.
      - alert: GpuwardenAgentDown
        expr: |
          up{job=~".*gpuwarden.*"} == 0
          or on (job, instance) (
            last_over_time(gpuwarden_agent_uptime_seconds[1d])
            unless on (node) gpuwarden_agent_uptime_seconds
            unless on (node) (last_over_time(kube_node_info[1d]) unless on (node) kube_node_info)
          )
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ or $labels.node $labels.instance }} does not answer.

      - alert: GpuwardenAgentNotEnforcing
        expr: gpuwarden_agent_dry_run == 1 or gpuwarden_agent_tick_age_seconds > 10
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.node }} is in a dry run, or a control loop is stuck.

      - alert: GpuwardenAgentDegraded
        expr: gpuwarden_agent_problems > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The agent on {{ $labels.node }} cannot do all of its job. `gpuwarden status` says why.

      # Many quick wake-ups are what swap is for, and one long wait is not thrashing.
      - alert: GpuwardenSwapThrashing
        expr: |
          sum by (node, gpu) (rate(gpuwarden_tenant_wake_seconds_total[5m])) > 0.5
          and sum by (node, gpu) (rate(gpuwarden_tenant_wakes_total[5m])) * 60 > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The tenants of {{ $labels.node }} GPU {{ $labels.gpu }} keep waiting for each other's
            memory. Move one to another card.
