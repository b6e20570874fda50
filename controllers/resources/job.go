package resources

import (
	"fmt"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

const (
	// SeriesAnnotation is shared by the Jobs that try the same thing, and AttemptAnnotation counts them.
	SeriesAnnotation  = "tidewire.dev/series"
	AttemptAnnotation = "tidewire.dev/attempt"
	// These hold the previous attempt's failure, which status shows until this attempt ends.
	LastReasonAnnotation  = "tidewire.dev/last-reason"
	LastMessageAnnotation = "tidewire.dev/last-message"

	migrationDeadlineSeconds = 600
)

// Job makes one attempt. The operator retries by itself, since a Job's own backoff grows to six minutes and then gives up.
func Job(cluster *v1alpha1.RealtimeCluster, target string, attempt int, lastReason, lastMessage string) *batchv1.Job {
	pod := buildPod(cluster, Migrate, "migrate", MigrationSecrets(cluster))
	pod.Spec.RestartPolicy = corev1.RestartPolicyNever
	pod.Spec.TerminationGracePeriodSeconds = new(int64(5))
	if affinity := pod.Spec.Affinity; affinity != nil {
		// A rule that keeps relays apart would leave the migration no node.
		pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}

	series := Digest(cluster.UID, target, pod)
	meta := childMeta(cluster, Migrate)
	meta.Name = fmt.Sprintf("%s-migrate-%.8s", strings.TrimRight(fmt.Sprintf("%.46s", cluster.Name), "-"), Digest(series, attempt))
	meta.Annotations = map[string]string{SeriesAnnotation: series, AttemptAnnotation: strconv.Itoa(attempt)}
	if lastReason != "" {
		meta.Annotations[LastReasonAnnotation] = lastReason
		meta.Annotations[LastMessageAnnotation] = lastMessage
	}
	return &batchv1.Job{
		TypeMeta:   metav1.TypeMeta{APIVersion: "batch/v1", Kind: "Job"},
		ObjectMeta: meta,
		Spec: batchv1.JobSpec{
			Template:              pod,
			BackoffLimit:          new(int32(0)),
			ActiveDeadlineSeconds: new(int64(migrationDeadlineSeconds)),
		},
	}
}
