// Package metrics holds the relay's Prometheus metrics. Every label's values come from a fixed set.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/tidewire/tidewire/internal/eventlog"
)

// Each series is declared once, here or through a function below, and so exists from the start.
// One that first appeared at 1 would show Prometheus no increase.
var (
	CableConnections    = connections.WithLabelValues("action_cable")
	TransmitConnections = connections.WithLabelValues("transmit")
	EventsConnections   = connections.WithLabelValues("events")

	RefusedRestarting        = refusals.WithLabelValues("server_restart")
	RefusedUnavailable       = refusals.WithLabelValues("unavailable")
	RefusedOverloaded        = refusals.WithLabelValues("overloaded")
	RefusedOrigin            = refusals.WithLabelValues("origin")
	RefusedUnauthorized      = refusals.WithLabelValues("unauthorized")
	RefusedSubscriptionLimit = refusals.WithLabelValues("subscription_limit")
	RefusedBadRequest        = refusals.WithLabelValues("bad_request")
	RefusedBroadcast         = refusals.WithLabelValues("broadcast")
	RefusedWhisper           = refusals.WithLabelValues("whisper")
	RefusedPresence          = refusals.WithLabelValues("presence")

	Resumed        = resumes.WithLabelValues("resumed")
	ResumeWithheld = resumes.WithLabelValues("withheld")
	ResumeNotInLog = resumes.WithLabelValues("not_in_log")
	ResumeTooLong  = resumes.WithLabelValues("too_long")

	PollTime = promauto.NewHistogram(prometheus.HistogramOpts{
		Name: "tidewire_poll_duration_seconds", Help: "How long a poll took, fan-out included.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 8)})
	Published = promauto.NewCounter(prometheus.CounterOpts{
		Name: "tidewire_published_total", Help: "Messages committed for POST /_broadcast."})
	Handovers = promauto.NewCounter(prometheus.CounterOpts{
		Name: "tidewire_handovers_total", Help: "Clients that were asked to reconnect, to even out the load."})
	Trimmed = promauto.NewCounter(prometheus.CounterOpts{
		Name: "tidewire_trimmed_total", Help: "Expired entries and rows that this relay deleted."})
)

var (
	connections = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "tidewire_connections", Help: "Open client connections."}, []string{"protocol"})
	closes        = counters("tidewire_closes_total", "Connections closed.", "reason")
	refusals      = counters("tidewire_refusals_total", "Connections and requests turned away.", "reason")
	resumes       = counters("tidewire_resumes_total", "Requests for a stream's history.", "outcome")
	undeliverable = counters("tidewire_undeliverable_total", "Rows that a subscriber could not be given.", "cause")
	appCalls      = counters("tidewire_app_calls_total", "Calls to the app.", "call", "outcome")
	appCallTime   = promauto.NewHistogramVec(prometheus.HistogramOpts{
		Name: "tidewire_app_call_duration_seconds", Help: "How long the app took to answer."}, []string{"call"})
)

// Counter and Gauge are one series each.
type (
	Counter = prometheus.Counter
	Gauge   = prometheus.Gauge
)

// NewCloseReason starts the series for a reason to close connections.
func NewCloseReason(reason string) Counter { return closes.WithLabelValues(reason) }

// Undeliverable has a series for each fault.
var Undeliverable = map[eventlog.Fault]Counter{}

func init() {
	for _, fault := range eventlog.Faults {
		Undeliverable[fault] = undeliverable.WithLabelValues(string(fault))
	}
}

// AppCall is the series for one kind of call to the app.
type AppCall struct {
	Name                        string
	Answered, Failed, Abandoned Counter
	Time                        prometheus.Observer
}

// NewAppCall starts them.
func NewAppCall(name string) *AppCall {
	outcome := appCalls.MustCurryWith(prometheus.Labels{"call": name}).WithLabelValues
	return &AppCall{name, outcome("answered"), outcome("failed"), outcome("abandoned"), appCallTime.WithLabelValues(name)}
}

func counters(name, help string, labels ...string) *prometheus.CounterVec {
	return promauto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
}
