package relay

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tidewire/tidewire/internal/metrics"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/version"
)

func (r *Relay) report() status.Report {
	report := r.hub.Report()
	report.Version, report.Replica = version.Version, r.replica
	report.Config, report.Log = *r.settings.report.Load(), *r.observed.Load()
	return report
}

func (r *Relay) admin(profiling bool) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(metrics.Reporter(r.report))

	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{prometheus.DefaultGatherer, own}, promhttp.HandlerOpts{}))
	routes.HandleFunc("GET /healthz", func(response http.ResponseWriter, _ *http.Request) {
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
	if profiling {
		routes.HandleFunc("GET /debug/pprof/", pprof.Index)
		routes.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
	}
	return routes
}
