package metrics

import "github.com/prometheus/client_golang/prometheus"

// Every series exists from the start: one that first appears at 1 shows Prometheus no increase.
func init() {
	for _, protocol := range []string{"action_cable", "transmit"} {
		Connections.WithLabelValues(protocol)
	}
	startAtZero(Closes, "gone", "no_pong", "server_restart", "too_slow", "overloaded", "unavailable", "messages_lost", "start_again",
		"unauthorized", "token_expired", "remote", "remote_final", "app", "protocol_error", "over_limit")
	startAtZero(Refusals, "server_restart", "unavailable", "overloaded", "origin", "unauthorized", "subscription_limit",
		"bad_request", "broadcast", "whisper", "presence")
	startAtZero(Resumes, "resumed", "withheld", "not_in_log", "too_long")
	startAtZero(Undeliverable, "not_json", "not_utf8", "encrypted", "too_large", "deleted")
	for _, call := range []string{"connect", "command", "disconnect", "webhook"} {
		startAtZero(AppCalls.MustCurryWith(prometheus.Labels{"call": call}), "answered", "failed", "abandoned")
		AppCallTime.WithLabelValues(call)
	}
}

func startAtZero(counters *prometheus.CounterVec, values ...string) {
	for _, value := range values {
		counters.WithLabelValues(value)
	}
}
