package relay

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/relay/console"
	"github.com/tidewire/tidewire/internal/status"
)

func (r *Relay) report() status.Report {
	report := r.hub.Report()
	report.Version, report.Replica = status.Version, r.replica
	report.Config, report.Log = *r.settings.report.Load(), *r.observed.Load()
	return report
}

var startedAt = time.Now()

// describe is the part of a report that other relays get to see.
func (r *Relay) describe(report status.Report) status.Relay {
	return status.Relay{
		Replica: report.Replica, Version: report.Version, StartedAt: startedAt.UTC(), At: time.Now().UTC(), Draining: report.Draining,
		Connections: report.Connections, Subscriptions: report.Subscriptions, Deliveries: report.Deliveries, LagSeconds: report.LagSeconds,
		RetentionSeconds: r.settings.get().Tuning.Retention.Seconds(),
	}
}

func (r *Relay) admin(profiling bool) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(metrics.Reporter(r.report))

	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{prometheus.DefaultGatherer, own}, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /healthz", func(response http.ResponseWriter, _ *http.Request) {
		// This takes the hub's lock, so that a relay which is stuck fails its liveness probe.
		r.hub.Cursor()
		_, _ = fmt.Fprintln(response, "ok")
	})
	routes.HandleFunc("GET /readyz", func(response http.ResponseWriter, _ *http.Request) {
		switch report := r.hub.Report(); {
		case report.Ready:
			_, _ = fmt.Fprintln(response, "ok")
		case report.Draining:
			http.Error(response, "draining", http.StatusServiceUnavailable)
		case report.Problem != nil:
			http.Error(response, report.Problem.Message, http.StatusServiceUnavailable)
		default:
			http.Error(response, "starting", http.StatusServiceUnavailable)
		}
	})
	routes.HandleFunc("GET /status", func(response http.ResponseWriter, _ *http.Request) {
		response.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(response).Encode(r.report())
	})
	page := console.New(console.Source{
		Enabled: func() bool { return r.settings.get().Console.Enabled },
		Report: func() (status.Report, status.Relay) {
			report := r.report()
			return report, r.describe(report)
		},
		Busiest: r.hub.Busiest,
	})
	routes.Handle("GET /{$}", page)
	routes.Handle("GET /console/", page)
	if profiling {
		routes.HandleFunc("GET /debug/pprof/", pprof.Index)
		routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return routes
}
