# For promtool test rules.
rule_files: [../../charts/tidewire/files/operator-alerts.yaml]
tests:
  - name: a leader with a standby, and clusters that are healthy, scaled to zero, stalled and without relays
    interval: 1m
    input_series:
      - {series: 'tidewire_operator_leader{pod="a"}', values: 1x20}
      - {series: 'tidewire_operator_leader{pod="b"}', values: 0x20}
      - {series: 'tidewire_cluster_stalled{namespace="shop", realtimecluster="healthy"}', values: 0x20}
      - {series: 'tidewire_cluster_wanted_relays{namespace="shop", realtimecluster="healthy"}', values: 2x20}
      - {series: 'tidewire_cluster_ready_relays{namespace="shop", realtimecluster="healthy"}', values: 2x20}
      - {series: 'tidewire_cluster_wanted_relays{namespace="shop", realtimecluster="zero"}', values: 0x20}
      - {series: 'tidewire_cluster_ready_relays{namespace="shop", realtimecluster="zero"}', values: 0x20}
      - {series: 'tidewire_cluster_stalled{namespace="shop", realtimecluster="stalled"}', values: 1x20}
      - {series: 'tidewire_cluster_wanted_relays{namespace="shop", realtimecluster="empty"}', values: 2x20}
      - {series: 'tidewire_cluster_ready_relays{namespace="shop", realtimecluster="empty"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, realtimecluster) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TidewireStalled", realtimecluster="stalled"}', value: 1}
          - {labels: '{alertname="TidewireNoRelays", realtimecluster="empty"}', value: 1}

  - name: only a standby is left
    interval: 1m
    input_series:
      - {series: 'tidewire_operator_leader{pod="a"}', values: 1 stale}
      - {series: 'tidewire_operator_leader{pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TidewireOperatorDown"}', value: 1}
