# Prometheus rules. They expect each relay's series to have the labels namespace, realtimecluster and pod.
groups:
  - name: tidewire
    rules:
      - alert: TidewireRelayDown
        expr: max by (namespace, realtimecluster, pod) (up{realtimecluster!=""}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: Relay {{ $labels.pod }} does not answer scrapes."
          description: Look at the pod's events and log, and at any NetworkPolicy before its admin port.

      - alert: TidewireNotDelivering
        expr: min by (namespace, realtimecluster) (tidewire_database_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: A relay cannot follow the log, so its clients get nothing."
          description: The RealtimeCluster's conditions give the reason, and so does tidewire doctor.

      - alert: TidewireLagging
        expr: max by (namespace, realtimecluster, pod) (tidewire_lag_seconds and tidewire_database_up == 1) > 5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: Relay {{ $labels.pod }} is {{ $value | humanizeDuration }} behind."
          description: Check the relay's CPU and the load on the database.

      - alert: TidewireMessagesLost
        expr: sum by (namespace, realtimecluster) (increase(tidewire_closes_total{reason="messages_lost"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: Connections were closed because the log could not give them every message."
          description: Expect this after a failover or a restore. Otherwise something else deletes rows, or retention is too short.

      - alert: TidewireUndeliverableRows
        expr: max by (namespace, realtimecluster, cause) (increase(tidewire_undeliverable_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: Rows could not be delivered ({{ $labels.cause }})."
          description: /status has the id of the last one.

      - alert: TidewireOverloaded
        expr: sum by (namespace, realtimecluster) (rate(tidewire_refusals_total{reason="overloaded"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: Relays are turning clients away."
          description: Add replicas or memory, or raise limits.connections.

      - alert: TidewireAppCallsFailing
        expr: |-
          sum by (namespace, realtimecluster, call) (rate(tidewire_app_calls_total{outcome="failed"}[5m]))
            / sum by (namespace, realtimecluster, call) (rate(tidewire_app_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: The app fails {{ $value | humanizePercentage }} of {{ $labels.call }} calls."
          description: The relay's log has the error.

      - alert: TidewirePublisherStuck
        expr: max by (namespace, realtimecluster) (tidewire_oldest_publisher_age_seconds) > 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: A transaction that published has been open for {{ $value | humanizeDuration }}."
          description: Only its own messages wait. /status names its process and application.

      - alert: TidewireConsumerLagging
        expr: max by (namespace, realtimecluster) (tidewire_consumer_lag_seconds) > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: A consumer is {{ $value | humanizeDuration }} behind."
          description: Messages are kept for it past retention. /status names it; run it or drop it.

      - alert: TidewireConsumerInvalid
        expr: max by (namespace, realtimecluster) (tidewire_invalid_consumers) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: A consumer's cursor is no longer part of the log."
          description: It gets an error until it is dropped and started again. /status names it.

      - alert: TidewireUpkeepFailing
        expr: max by (namespace, realtimecluster) (tidewire_upkeep_failing) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: Expired messages are not being deleted."
          description: /status has the error, in log.upkeepError.

      - alert: TidewireConfigRefused
        expr: max by (namespace, realtimecluster) (tidewire_config_refused) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.realtimecluster }}: A relay refuses its new settings and keeps the old ones."
          description: A restarted relay has no old settings to keep. /status has the error, in config.error.
