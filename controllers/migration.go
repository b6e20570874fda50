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
	"github.com/tidewire/tidewire/controllers/resources"
	"github.com/tidewire/tidewire/internal/status"
)

const (
	firstRetry, slowestRetry = 2 * time.Second, 30 * time.Second
	// jobPodTimeout is how long a Job may have no pod before that is a fault.
	jobPodTimeout = 10 * time.Second
	// schemaTimeout is how long relays may miss the schema, as during a restore, before that counts.
	schemaTimeout = 10 * time.Second
)

// migrate stops the steps after it until the migration has run with this image and database.
func (p *reconciliation) migrate(ctx context.Context) (err error) {
	if p.migration, err = p.runMigration(ctx); err == nil && p.migration != nil {
		return p.migration
	}
	return err
}

func (p *reconciliation) runMigration(ctx context.Context) (*cause, error) {
	secrets := resources.MigrationSecrets(p.cluster)
	versions, err := p.secretVersions(ctx, secrets)
	if err != nil {
		return nil, err
	}
	// A changed URL may name another database, and migrating again is harmless.
	inputs := []any{p.cluster.Spec.Image, p.cluster.Spec.Rails != nil, secrets, versions}
	if database := p.cluster.Spec.Database; database.Host != "" {
		inputs = append(inputs, database.Host, database.Port, database.Name, database.Username)
	}
	target := resources.Digest(inputs...)

	var list batchv1.JobList
	if err := p.client.List(ctx, &list, ofCluster(p.cluster)); err != nil {
		return nil, fmt.Errorf("listing Jobs: %w", err)
	}
	jobs := slices.DeleteFunc(list.Items, func(job batchv1.Job) bool {
		return !p.owns(&job) || job.DeletionTimestamp != nil
	})
	if p.cluster.Status.Migrated == target {
		if p.schemaLost() && len(jobs) == 0 {
			p.migrated = ""
		}
		// Jobs are deleted only once status holds their result. Deleting them also ends any injected sidecar.
		return nil, p.deleteJobs(ctx, jobs, nil)
	}

	first := resources.Job(p.cluster, target, 1, "", "")
	job := latestAttempt(jobs, first.Annotations[resources.SeriesAnnotation])
	if err := p.deleteJobs(ctx, jobs, job); err != nil {
		return nil, err
	}
	running := normal.because(v1alpha1.ReasonMigrating, "migrating the schema with image %s", p.cluster.Spec.Image)
	if job == nil {
		return running, p.createJob(ctx, first)
	}

	fault, endedAt := jobOutcome(job, p.migrationPods)
	if endedAt.IsZero() {
		return cmp.Or(fault, lastFailure(job), running), nil
	}
	if fault == nil {
		p.migrated, p.state.migratedAt, p.state.schemaLostAt = target, time.Now(), time.Time{}
		return nil, nil
	}
	if left := time.Until(endedAt.Add(min(firstRetry<<min(attempt(job)-1, 10), slowestRetry))); left > 0 {
		p.recheckWithin(left)
		return fault, nil
	}
	return fault, p.createJob(ctx, resources.Job(p.cluster, target, attempt(job)+1, fault.reason, fault.message))
}

// schemaLost is true when relays keep missing what a migration made, as after the database was reset.
func (p *reconciliation) schemaLost() bool {
	migratable := []status.Reason{status.SchemaMissing, status.SchemaOutdated}
	if p.cluster.Spec.Rails == nil {
		migratable = append(migratable, status.MessagesTableMissing)
	}
	lost := slices.ContainsFunc(p.relays, func(r relay) bool {
		return r.report != nil && r.report.Problem != nil && slices.Contains(migratable, r.report.Problem.Reason)
	})
	if !lost {
		p.state.schemaLostAt = time.Time{}
		return false
	}
	p.state.schemaLostAt = cmp.Or(p.state.schemaLostAt, time.Now())
	return time.Since(p.state.schemaLostAt) >= schemaTimeout
}

// jobOutcome returns the Job's fault, if any, and when it ended, if it has.
// It goes by our container first, because a sidecar can keep the Job running for ever.
func jobOutcome(job *batchv1.Job, pods []corev1.Pod) (*cause, time.Time) {
	var fault *cause
	if time.Since(job.CreationTimestamp.Time) > jobPodTimeout {
		fault = wait.because(v1alpha1.ReasonPodsNotCreated, "the migration has no pod, and a quota must leave room for one; see kubectl describe job -n %s %s", job.Namespace, job.Name)
	}
	for _, pod := range pods {
		if !metav1.IsControlledBy(&pod, job) {
			continue
		}
		fault = podFault(&pod)
		for _, container := range pod.Status.ContainerStatuses {
			exit := container.State.Terminated
			if container.Name != resources.Migrate || exit == nil {
				continue
			}
			endedAt := cmp.Or(exit.FinishedAt, job.CreationTimestamp).Time
			if exit.ExitCode == 0 {
				return nil, endedAt
			}
			reason, _ := status.ReasonForExitCode(int(exit.ExitCode))
			return reported(reason, status.MigrationFailed, "the migration failed: %s", exitMessage(&pod, resources.Migrate, exit)), endedAt
		}
	}
	for _, condition := range job.Status.Conditions {
		endedAt := cmp.Or(condition.LastTransitionTime, job.CreationTimestamp).Time
		switch {
		case condition.Status != corev1.ConditionTrue:
		case condition.Type == batchv1.JobComplete:
			return nil, endedAt
		case condition.Type == batchv1.JobFailed:
			return stall.because(string(status.MigrationFailed), "the migration's pod did not finish, and will be run again: %s", condition.Message), endedAt
		}
	}
	return fault, time.Time{}
}

func attempt(job *batchv1.Job) int {
	number, _ := strconv.Atoi(job.Annotations[resources.AttemptAnnotation])
	return max(number, 1)
}

func latestAttempt(jobs []batchv1.Job, series string) *batchv1.Job {
	var latest *batchv1.Job
	for _, job := range jobs {
		if job.Annotations[resources.SeriesAnnotation] == series && (latest == nil || attempt(&job) > attempt(latest)) {
			latest = &job
		}
	}
	return latest
}

func lastFailure(job *batchv1.Job) *cause {
	if reason := job.Annotations[resources.LastReasonAnnotation]; reason != "" {
		return reported(status.Reason(reason), status.MigrationFailed, "%s", job.Annotations[resources.LastMessageAnnotation])
	}
	return nil
}

func (p *reconciliation) createJob(ctx context.Context, job *batchv1.Job) error {
	existing, err := p.existing(ctx, job)
	if err != nil || existing.GetUID() != "" {
		return err
	}
	return writeError("Job", p.client.Create(ctx, job))
}

func (p *reconciliation) deleteJobs(ctx context.Context, jobs []batchv1.Job, except *batchv1.Job) error {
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
