# For promtool test rules. "well" has only harmless blips, "ill" has every fault but an outage, and "cut" has only that.
rule_files: [../../../../charts/tidewire/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{namespace="shop",realtimecluster="well",pod="a"}', values: 1x30}
      - {series: 'tidewire_database_up{namespace="shop",realtimecluster="well",pod="a"}', values: 1x30}
      - {series: 'tidewire_lag_seconds{namespace="shop",realtimecluster="well",pod="a"}', values: 0.02x30}
      - {series: 'tidewire_closes_total{namespace="shop",realtimecluster="well",pod="a",reason="messages_lost"}', values: 3x30}
      - {series: 'tidewire_undeliverable_total{namespace="shop",realtimecluster="well",pod="a",cause="not_json"}', values: 3x30}
      - {series: 'tidewire_refusals_total{namespace="shop",realtimecluster="well",pod="a",reason="overloaded"}', values: 3x30}
      - {series: 'tidewire_app_calls_total{namespace="shop",realtimecluster="well",pod="a",call="connect",outcome="answered"}', values: 0+100x30}
      - {series: 'tidewire_app_calls_total{namespace="shop",realtimecluster="well",pod="a",call="connect",outcome="failed"}', values: 0+1x30}
      - {series: 'tidewire_oldest_publisher_age_seconds{namespace="shop",realtimecluster="well",pod="a"}', values: 30x30}
      - {series: 'tidewire_consumer_lag_seconds{namespace="shop",realtimecluster="well",pod="a"}', values: 60x30}
      - {series: 'tidewire_invalid_consumers{namespace="shop",realtimecluster="well",pod="a"}', values: 0x30}
      - {series: 'tidewire_upkeep_failing{namespace="shop",realtimecluster="well",pod="a"}', values: 0x17 1x12}
      - {series: 'tidewire_config_refused{namespace="shop",realtimecluster="well",pod="a"}', values: 0x17 1x12}
      - {series: 'tidewire_closes_total{namespace="shop",realtimecluster="well",pod="a",reason="gone"}', values: 0+50x30}

      - {series: 'up{namespace="shop",realtimecluster="ill",pod="a"}', values: 0x30}
      - {series: 'tidewire_database_up{namespace="shop",realtimecluster="ill",pod="a"}', values: 1x30}
      - {series: 'tidewire_lag_seconds{namespace="shop",realtimecluster="ill",pod="a"}', values: 9x30}
      - {series: 'tidewire_closes_total{namespace="shop",realtimecluster="ill",pod="a",reason="messages_lost"}', values: 0x14 1x15}
      - {series: 'tidewire_undeliverable_total{namespace="shop",realtimecluster="ill",pod="a",cause="not_json"}', values: 0x14 1x15}
      - {series: 'tidewire_refusals_total{namespace="shop",realtimecluster="ill",pod="a",reason="overloaded"}', values: 0+1x30}
      - {series: 'tidewire_app_calls_total{namespace="shop",realtimecluster="ill",pod="a",call="connect",outcome="answered"}', values: 0+100x30}
      - {series: 'tidewire_app_calls_total{namespace="shop",realtimecluster="ill",pod="a",call="connect",outcome="failed"}', values: 0+10x30}
      - {series: 'tidewire_oldest_publisher_age_seconds{namespace="shop",realtimecluster="ill",pod="a"}', values: 0+60x30}
      - {series: 'tidewire_consumer_lag_seconds{namespace="shop",realtimecluster="ill",pod="a"}', values: 1000x30}
      - {series: 'tidewire_invalid_consumers{namespace="shop",realtimecluster="ill",pod="a"}', values: 1x30}
      - {series: 'tidewire_upkeep_failing{namespace="shop",realtimecluster="ill",pod="a"}', values: 1x30}
      - {series: 'tidewire_config_refused{namespace="shop",realtimecluster="ill",pod="a"}', values: 1x30}

      - {series: 'tidewire_database_up{namespace="shop",realtimecluster="cut",pod="a"}', values: 0x30}
      - {series: 'tidewire_lag_seconds{namespace="shop",realtimecluster="cut",pod="a"}', values: 0+60x30}
    promql_expr_test:
      - expr: count by (alertname, realtimecluster) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="TidewireNotDelivering",realtimecluster="cut"}', value: 1}
          - {labels: '{alertname="TidewireRelayDown",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireLagging",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireMessagesLost",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireUndeliverableRows",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireOverloaded",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireAppCallsFailing",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewirePublisherStuck",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireConsumerLagging",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireConsumerInvalid",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireUpkeepFailing",realtimecluster="ill"}', value: 1}
          - {labels: '{alertname="TidewireConfigRefused",realtimecluster="ill"}', value: 1}
