package controllers

import (
	"context"
	"fmt"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	// revisionAnnotation is mounted beside the settings, and the relay echoes it.
	revisionAnnotation = "tidewire.dev/revision"
	// refreshAnnotation changes only to make the kubelet look again.
	refreshAnnotation = "tidewire.dev/refresh"
	refreshInterval   = 3 * time.Second
)

// settingsVersion names what relays should be running with.
type settingsVersion struct {
	// file names the config file, mounts the set of Secret keys, and revision the contents of both.
	file, mounts, revision string
}

// loadedBy is true once the relay has read these settings, whether it took or refused them.
func (v settingsVersion) loadedBy(r relay) bool {
	return r.report != nil && r.report.Config.Revision == v.revision && (r.report.Config.Digest == v.file || r.report.Config.Error != "")
}

// refreshPods gets new settings into running pods. The kubelet rewrites a pod's volumes about once a minute,
// but at once when the pod changes. Its copy of a ConfigMap or Secret may be a moment behind ours,
// so a pod is touched until its relay has read the settings, and once more after that.
func (p *pass) refreshPods(ctx context.Context) error {
	for _, relay := range p.serving() {
		refresh := relay.Annotations[refreshAnnotation]
		if p.settings.loadedBy(relay) {
			refresh = p.settings.revision
		} else if relay.report != nil {
			refresh = time.Now().UTC().Truncate(refreshInterval).Format(time.RFC3339)
			p.requeueAfter = min(p.requeueAfter, refreshInterval)
		}
		if relay.Annotations[revisionAnnotation] == p.settings.revision && relay.Annotations[refreshAnnotation] == refresh {
			continue
		}
		pod := relay.DeepCopy()
		pod.Annotations = merged(pod.Annotations, map[string]string{revisionAnnotation: p.settings.revision, refreshAnnotation: refresh})
		if err := p.client.Patch(ctx, pod, client.MergeFrom(relay.Pod)); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("annotating pod %s: %w", pod.Name, err)
		}
	}
	return nil
}
