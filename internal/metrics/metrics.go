// Package metrics holds the relay's Prometheus metrics. Every label's values come from a fixed set.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// What happens, counted where it happens.
var (
	Connections = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tidewire_connections", Help: "Open client connections."}, []string{"protocol"})
	Closes        = counters("tidewire_closes_total", "Connections closed.", "reason")
	Refusals      = counters("tidewire_refusals_total", "Connections and requests turned away.", "reason")
	Resumes       = counters("tidewire_resumes_total", "Requests for a stream's history.", "outcome")
	Undeliverable = counters("tidewire_undeliverable_total", "Rows that a subscriber could not be given.", "cause")
	AppCalls      = counters("tidewire_app_calls_total", "Calls to the app.", "call", "outcome")
	AppCallTime   = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tidewire_app_call_duration_seconds", Help: "How long the app took to answer."}, []string{"call"})
	PollTime = promauto.NewHistogram(prometheus.HistogramOpts{
		Name: "tidewire_poll_duration_seconds", Help: "How long a poll took, fan-out included.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 8)})
	Published = promauto.NewCounter(prometheus.CounterOpts{
		Name: "tidewire_published_total", Help: "Messages committed for POST /_broadcast."})
	Trimmed = promauto.NewCounter(prometheus.CounterOpts{
		Name: "tidewire_trimmed_total", Help: "Expired entries and rows that this relay deleted."})
)

func counters(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}
