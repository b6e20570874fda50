package controllers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	firstRetry, slowestRetry = 2 * time.Second, 30 * time.Second
	// podPatience is how long a Job may have no pod before that is a fault.
	podPatience = 10 * time.Second
	// schemaPatience is how long relays may miss the schema, as during a restore, before that counts.
	schemaPatience = 10 * time.Second
)

// migrate sees that the migration has run with this image and database, and returns why not.
func (p *pass) migrate(ctx context.Context) (*finding, error) {
	secrets := migrationSecrets(p.cluster)
	versions, err := p.secretVersions(ctx, secrets)
	if err != nil {
		return nil, err
	}
	// A changed URL may name another database, and migrating again is harmless.
	target := digest(p.cluster.Spec.Image, p.cluster.Spec.Rails != nil, secrets, versions)

	var list batchv1.JobList
	if err := p.client.List(ctx, &list, ofCluster(p.cluster)); err != nil {
		return nil, fmt.Errorf("listing Jobs: %w", err)
	}
	jobs := slices.DeleteFunc(list.Items, func(job batchv1.Job) bool {
		return !metav1.IsControlledBy(&job, p.cluster) || job.DeletionTimestamp != nil
	})
	if p.cluster.Status.Migrated == target {
		if p.schemaLost() && len(jobs) == 0 {
			p.migrated = ""
		}
		// Only now that status holds the result. This also ends any injected sidecar that would never exit.
		return nil, p.deleteJobs(ctx, jobs, nil)
	}

	first := buildJob(p.cluster, target, 1, nil)
	job := latestAttempt(jobs, first.Annotations[seriesAnnotation])
	if err := p.deleteJobs(ctx, jobs, job); err != nil {
		return nil, err
	}
	running := findingf(v1alpha1.ReasonMigrating, "migrating the schema with image %s", p.cluster.Spec.Image)
	if job == nil {
		return running, p.createJob(ctx, first)
	}

	fault, endedAt := jobOutcome(job, p.migrationPods)
	if endedAt.IsZero() {
		return cmp.Or(fault, lastFailure(job), running), nil
	}
	if fault == nil {
		p.migrated, p.memory.migratedAt, p.memory.schemaLostAt = target, time.Now(), time.Time{}
		return nil, nil
	}
	wait := time.Until(endedAt.Add(min(firstRetry<<min(attempt(job)-1, 10), slowestRetry)))
	if wait > 0 {
		p.requeueAfter = min(p.requeueAfter, wait)
		return fault, nil
	}
	return fault, p.createJob(ctx, buildJob(p.cluster, target, attempt(job)+1, fault))
}

// schemaLost is true when relays keep missing what a migration made, as after the database was reset.
func (p *pass) schemaLost() bool {
	mendable := []status.Reason{status.SchemaMissing, status.SchemaOutdated}
	if p.cluster.Spec.Rails == nil {
		mendable = append(mendable, status.MessagesTableMissing)
	}
	lost := slices.ContainsFunc(p.relays, func(r relay) bool {
		return r.report != nil && r.report.Problem != nil && slices.Contains(mendable, r.report.Problem.Reason)
	})
	if !lost {
		p.memory.schemaLostAt = time.Time{}
		return false
	}
	p.memory.schemaLostAt = cmp.Or(p.memory.schemaLostAt, time.Now())
	return time.Since(p.memory.schemaLostAt) >= schemaPatience
}

// jobOutcome returns the Job's fault, if any, and when it ended, if it has.
// It goes by our container first, because a sidecar can keep the Job running for ever.
func jobOutcome(job *batchv1.Job, pods []corev1.Pod) (*finding, time.Time) {
	failed := string(status.MigrationFailed)
	var fault *finding
	if time.Since(job.CreationTimestamp.Time) > podPatience {
		fault = findingf(v1alpha1.ReasonPodsNotCreated, "the migration has no pod; see kubectl describe job -n %s %s", job.Namespace, job.Name)
	}
	for _, pod := range pods {
		if !metav1.IsControlledBy(&pod, job) {
			continue
		}
		fault = podFault(&pod)
		for _, container := range pod.Status.ContainerStatuses {
			exit := container.State.Terminated
			if container.Name != migrateName || exit == nil {
				continue
			}
			endedAt := cmp.Or(exit.FinishedAt, job.CreationTimestamp).Time
			if exit.ExitCode == 0 {
				return nil, endedAt
			}
			return findingf(exitReason(exit, failed), "the migration failed: %s", exitMessage(&pod, migrateName, exit)), endedAt
		}
	}
	for _, condition := range job.Status.Conditions {
		endedAt := cmp.Or(condition.LastTransitionTime, job.CreationTimestamp).Time
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == batchv1.JobComplete:
			return nil, endedAt
		case condition.Type == batchv1.JobFailed:
			return findingf(failed, "the migration's pod did not finish, and will be run again: %s", condition.Message), endedAt
		}
	}
	return fault, time.Time{}
}

func attempt(job *batchv1.Job) int {
	number, _ := strconv.Atoi(job.Annotations[attemptAnnotation])
	return max(number, 1)
}

func latestAttempt(jobs []batchv1.Job, series string) *batchv1.Job {
	var latest *batchv1.Job
	for _, job := range jobs {
		if job.Annotations[seriesAnnotation] == series && (latest == nil || attempt(&job) > attempt(latest)) {
			latest = &job
		}
	}
	return latest
}

func lastFailure(job *batchv1.Job) *finding {
	if reason := job.Annotations[lastReasonAnnotation]; reason != "" {
		return &finding{reason, job.Annotations[lastMessageAnnotation]}
	}
	return nil
}

func (p *pass) createJob(ctx context.Context, job *batchv1.Job) error {
	existing, err := p.claim(ctx, job)
	if err != nil || existing.GetUID() != "" {
		return err
	}
	return refusal("Job", p.client.Create(ctx, job))
}

func (p *pass) deleteJobs(ctx context.Context, jobs []batchv1.Job, except *batchv1.Job) error {
	for _, job := range jobs {
		if except != nil && job.UID == except.UID {
			continue
		}
		err := p.client.Delete(ctx, &job, client.PropagationPolicy(metav1.DeletePropagationBackground))
		if client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("deleting Job %s: %w", job.Name, err)
		}
	}
	return nil
}
