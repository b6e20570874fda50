# Prometheus rules on the operator's own metrics.
groups:
  - name: tidewire-operator
    rules:
      - alert: TidewireOperatorDown
        expr: absent(tidewire_operator_leader == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No Tidewire operator is reconciling, or Prometheus cannot scrape it.
          description: Relays go on delivering, but changes are not applied and status is out of date.

      - alert: TidewireStalled
        expr: max by (namespace, realtimecluster) (tidewire_cluster_stalled) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: The RealtimeCluster has a fault that needs a person."
          description: Its condition Stalled has the reason and the remedy.

      - alert: TidewireNoRelays
        expr: |-
          max by (namespace, realtimecluster) (tidewire_cluster_ready_relays) == 0
            and max by (namespace, realtimecluster) (tidewire_cluster_wanted_relays) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: No relay is ready, so clients cannot connect."
          description: The RealtimeCluster's condition Ready has the reason.
