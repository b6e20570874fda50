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
	"github.com/tidewire/tidewire/internal/status"
)

func (r *Relay) report() status.Report {
	report := r.hub.Report()
	report.Version, report.Replica, report.Rails = status.Version, r.replica, r.app.Report()
	report.Config, report.Log = *r.settings.report.Load(), *r.observed.Load()
	report.JWKS = r.settings.providerKeys.Report()
	// Under --migrate, why the migration fails says more than the advice to run one.
	if failure := r.migrationFailure.Load(); failure != nil && report.Problem != nil && report.Problem.Reason.AboutSchema() {
		report.Problem = failure
	}
	return report
}

var startedAt = time.Now()

// describe is the part of a report that other relays get to see.
func (r *Relay) describe(report status.Report) status.Relay {
	return status.Relay{
		Replica: report.Replica, Version: report.Version, StartedAt: startedAt.UTC(), At: time.Now().UTC(), Draining: report.Draining,
		Connections: report.Connections, Subscriptions: report.Subscriptions, Deliveries: report.Deliveries, LagSeconds: report.LagSeconds,
		RetentionSeconds: r.settings.get().Tuning.Retention.Seconds(), Console: r.settings.get().Console.Enabled,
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
		switch report := r.report(); {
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
	routes.Handle("GET /{$}", r.console)
	routes.Handle("GET /console/", r.console)
	if profiling {
		routes.HandleFunc("GET /debug/pprof/", pprof.Index)
		routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return routes
}
