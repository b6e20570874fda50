package controllers

import (
	"fmt"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

const (
	// seriesAnnotation is shared by the Jobs that try the same thing, and attemptAnnotation counts them.
	seriesAnnotation  = "tidewire.dev/series"
	attemptAnnotation = "tidewire.dev/attempt"
	// These carry the previous attempt's failure, which stands until this one ends.
	lastReasonAnnotation  = "tidewire.dev/last-reason"
	lastMessageAnnotation = "tidewire.dev/last-message"

	migrationDeadlineSeconds = 600
)

// buildJob makes one attempt. The operator retries by itself, since a Job's own backoff grows to six minutes and then gives up.
func buildJob(cluster *v1alpha1.RealtimeCluster, target string, attempt int, last *finding) *batchv1.Job {
	pod := buildPod(cluster, migrateName, "migrate", migrationSecrets(cluster))
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.TerminationGracePeriodSeconds = new(int64(5))
	if affinity := pod.Spec.Affinity; affinity != nil {
		// A rule that keeps relays apart would leave the migration no node.
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}

	series := digest(cluster.UID, target, pod)
	meta := childMeta(cluster, migrateName)
	meta.Name = fmt.Sprintf("%s-migrate-%.8s", strings.TrimRight(fmt.Sprintf("%.46s", cluster.Name), "-"), digest(series, attempt))
	meta.Annotations = map[string]string{seriesAnnotation: series, attemptAnnotation: strconv.Itoa(attempt)}
	if last != nil {
		meta.Annotations[lastReasonAnnotation] = last.reason
		meta.Annotations[lastMessageAnnotation] = last.message
	}
	return &batchv1.Job{
		ObjectMeta: meta,
		Spec: batchv1.JobSpec{
			Template:              pod,
			BackoffLimit:          new(int32(0)),
			ActiveDeadlineSeconds: new(int64(migrationDeadlineSeconds)),
		},
	}
}
