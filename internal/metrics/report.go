package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/tidewire/tidewire/internal/status"
)

// Reporter exposes the figures of /status, so that the two cannot disagree.
type Reporter func() status.Report

// Describe lists what Collect gives.
func (r Reporter) Describe(descriptions chan<- *prometheus.Desc) {
	prometheus.DescribeByCollect(r, descriptions)
}

// Collect takes one report.
func (r Reporter) Collect(out chan<- prometheus.Metric) {
	report := r()
	emit := func(kind prometheus.ValueType, name, help string, value float64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), kind, value)
	}
	gauge := func(name, help string, value float64) { emit(prometheus.GaugeValue, name, help, value) }
	flag := func(name, help string, set bool) { gauge(name, help, map[bool]float64{true: 1}[set]) }

	var consumerLag, invalidConsumers float64
	for _, consumer := range report.Log.Consumers {
		if consumer.Valid {
			consumerLag = max(consumerLag, consumer.LagSeconds)
		} else {
			invalidConsumers++
		}
	}

	var oldestPublisher float64
	for _, publisher := range report.Log.Publishers {
		oldestPublisher = max(oldestPublisher, publisher.OpenSeconds)
	}

	build := prometheus.NewDesc("tidewire_build_info", "Always 1.", nil, prometheus.Labels{"version": report.Version})
	out <- prometheus.MustNewConstMetric(build, prometheus.GaugeValue, 1)
	emit(prometheus.CounterValue, "tidewire_deliveries_total", "Messages handed to connections.", float64(report.Deliveries))
	gauge("tidewire_subscriptions", "Subscriptions to channels.", float64(report.Subscriptions))
	gauge("tidewire_backlog_bytes", "Bytes that wait for slow readers.", float64(report.BacklogBytes))
	gauge("tidewire_lag_seconds", "Time since the relay last had everything that was committed.", report.LagSeconds)
	gauge("tidewire_log_position", "How far the relay has followed the log.", float64(report.Position))
	gauge("tidewire_open_gaps", "Id ranges in which a row may yet commit.", float64(report.Log.OpenGaps))
	gauge("tidewire_oldest_gap_age_seconds", "How long this relay has seen the oldest open gap.", report.Log.OldestGapSeconds)
	gauge("tidewire_late_publishers", "Publishers open for longer than lateCommitWindow.", float64(len(report.Log.Publishers)))
	gauge("tidewire_oldest_publisher_age_seconds", "How long the oldest late publisher has been open.", oldestPublisher)
	gauge("tidewire_consumer_lag_seconds", "Age of the oldest message that a consumer has yet to take.", consumerLag)
	gauge("tidewire_invalid_consumers", "Consumers whose cursor is no longer part of the log.", invalidConsumers)
	flag("tidewire_database_up", "Whether the last poll worked.", report.Problem == nil && report.Position > 0)
	flag("tidewire_upkeep_failing", "Whether trimming, or reading the shared state, fails.", report.Log.UpkeepError != "")
	flag("tidewire_config_refused", "Whether the last config or secret read was refused.", report.Config.Error != "")
}
