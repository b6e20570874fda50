package controllers

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var (
	leaderGauge = promauto.With(metrics.Registry).NewGauge(prometheus.GaugeOpts{
		Name: "tidewire_operator_leader", Help: "1 in the operator process that is reconciling.",
	})
	stalledGauge = clusterGauge("tidewire_cluster_stalled", "1 while the RealtimeCluster's condition Stalled is true.")
	wantedGauge  = clusterGauge("tidewire_cluster_wanted_relays", "The RealtimeCluster's spec.replicas.")
	readyGauge   = clusterGauge("tidewire_cluster_ready_relays", "Relay pods that are in the Service.")
)

func clusterGauge(name, help string) *prometheus.GaugeVec {
	return promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, []string{"namespace", "realtimecluster"})
}

func (p *reconciliation) recordMetrics(unready *cause) {
	stalled := 0.0
	if unready != nil && unready.category == stall {
		stalled = 1
	}
	names := []string{p.cluster.Namespace, p.cluster.Name}
	stalledGauge.WithLabelValues(names...).Set(stalled)
	wantedGauge.WithLabelValues(names...).Set(float64(ptr.Deref(p.cluster.Spec.Replicas, 0)))
	readyGauge.WithLabelValues(names...).Set(float64(count(p.serving(), relay.inService)))
}

func deleteMetrics(key types.NamespacedName) {
	for _, gauge := range []*prometheus.GaugeVec{stalledGauge, wantedGauge, readyGauge} {
		gauge.DeleteLabelValues(key.Namespace, key.Name)
	}
}
