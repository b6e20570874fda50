// Package controllers turns each RealtimeCluster into a migration and relays, and reports what they observe.
package controllers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
)

const (
	// recheckInterval is how often a RealtimeCluster is reconciled while it waits for something that may raise no event.
	recheckInterval = 5 * time.Second
	// resyncInterval is for the others, where every change raises one.
	resyncInterval = 30 * time.Second
)

// Where the API server enforces owner references, adopting an object takes the right to delete it.
// +kubebuilder:rbac:groups=tidewire.dev,resources=realtimeclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=tidewire.dev,resources=realtimeclusters/status;realtimeclusters/finalizers,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps;services,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=networking.k8s.io,resources=networkpolicies,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

type reconciler struct {
	client   client.Client
	uncached client.Reader
	events   events.EventRecorder
	poller   *poller
	upgrades *upgrades
	options  Options
	// states holds a *clusterState for each RealtimeCluster's key.
	states sync.Map
}

// clusterState is kept between reconciles. Losing it does no harm.
type clusterState struct {
	applied map[string]lastApply
	secrets map[string]secretDigests
	// specBeforeUpgrade is the spec's digest when this process first saw it, and empty once no upgrade can be pending.
	specBeforeUpgrade string

	// reporting is set once this process knows enough to write status.
	reporting bool

	migratedAt, schemaLostAt, reportedAt time.Time
}

// A reconciliation holds what one call of Reconcile has read and decided.
type reconciliation struct {
	*reconciler
	state   *clusterState
	cluster *v1alpha1.RealtimeCluster

	deployment    *appsv1.Deployment
	relayPods     []corev1.Pod
	relays        []relay
	migrationPods []corev1.Pod

	desired  resources.Children
	settings settingsVersion
	// template is the digest of the desired pod template.
	template string
	migrated string
	// migration is why the migration is not done, and blocker is why a step stopped.
	migration, blocker *cause
	upgradePending     *cause
	requeueAfter       time.Duration
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	if err := r.upgrades.load(ctx, r.client); err != nil {
		return reconcile.Result{}, err
	}
	object := rawCluster()
	err := r.client.Get(ctx, request.NamespacedName, object)
	if apierrors.IsNotFound(err) || object.GetDeletionTimestamp() != nil {
		// The children go with their owner, and nothing in the database is touched.
		r.states.Delete(request.NamespacedName)
		r.poller.observe(request.NamespacedName, nil)
		r.upgrades.update(request.NamespacedName, nil)
		deleteMetrics(request.NamespacedName)
		return reconcile.Result{}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}

	cluster, err := decode(object)
	cluster.Spec.Image = cmp.Or(cluster.Spec.Image, r.options.RelayImage)
	state, _ := r.states.LoadOrStore(request.NamespacedName, &clusterState{
		applied: map[string]lastApply{}, secrets: map[string]secretDigests{}, specBeforeUpgrade: specDigest(cluster),
	})
	p := &reconciliation{reconciler: r, state: state.(*clusterState), cluster: cluster, migrated: cluster.Status.Migrated, requeueAfter: resyncInterval}

	if err := p.observe(ctx); err != nil {
		return reconcile.Result{}, err
	}
	if err == nil {
		err = p.converge(ctx)
	}
	if errors.As(err, &p.blocker) || errors.Is(err, errUpgradePending) {
		err = nil
	} else if err != nil {
		p.blocker = wait.because(v1alpha1.ReasonAPIError, "%v", err)
	}
	if err := errors.Join(err, p.scaleOnly(ctx), p.report(ctx, object)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: p.requeueAfter}, nil
}

// recheckWithin has the cluster reconciled again by then, even if nothing changes.
func (p *reconciliation) recheckWithin(delay time.Duration) {
	p.requeueAfter = min(p.requeueAfter, delay)
}

// observe reads the children and the relays' last reports, without any request.
func (p *reconciliation) observe(ctx context.Context) error {
	key := client.ObjectKeyFromObject(p.cluster)
	var deployment appsv1.Deployment
	if err := p.client.Get(ctx, key, &deployment); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the Deployment: %w", err)
	}
	if p.owns(&deployment) {
		p.deployment = &deployment
	}

	var pods corev1.PodList
	if err := p.client.List(ctx, &pods, ofCluster(p.cluster)); err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods.Items {
		ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		switch component := pod.Labels[resources.ComponentLabel]; {
		case component == resources.Migrate:
			p.migrationPods = append(p.migrationPods, pod)
		case component == resources.Relay && !ended && p.deployment != nil:
			p.relayPods = append(p.relayPods, pod)
		}
	}
	p.relays = p.poller.observe(key, p.relayPods)
	return nil
}

// converge runs the steps in order, until one returns an error. New settings reach running relays
// before the migration, and pods change only after it.
func (p *reconciliation) converge(ctx context.Context) error {
	for _, step := range []func(context.Context) error{
		p.checkPaused,
		p.rankPods,
		p.build,
		p.checkNames,
		p.applyService,
		p.applyNetworkPolicy,
		p.applySettings,
		p.refreshPods,
		p.requireVolumeSecrets,
		p.awaitUpgrade,
		p.migrate,
		p.applyDeployment,
	} {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *reconciliation) checkPaused(context.Context) error {
	if p.cluster.Spec.Paused {
		return paused.because(v1alpha1.ReasonPaused, "the operator changes nothing while spec.paused is set")
	}
	return nil
}

func (p *reconciliation) build(context.Context) (err error) {
	if p.desired, err = resources.Build(p.cluster, p.relayPods, p.options.Namespace); err != nil {
		return stall.because(v1alpha1.ReasonInvalidSpec, "%v", err)
	}
	p.template = templateOf(p.desired.Deployment)
	return nil
}

// checkNames makes sure that no child is made while another's name is taken.
func (p *reconciliation) checkNames(ctx context.Context) error {
	return forEach(ctx, p.existing, p.desired.Service, p.desired.Budget, p.desired.ConfigMap, p.desired.Deployment)
}

// applyService comes before the steps that need Secrets, so that serving relays stay reachable while those wait.
func (p *reconciliation) applyService(ctx context.Context) error {
	return forEach(ctx, p.apply, p.desired.Service, p.desired.Budget)
}

func (p *reconciliation) applyNetworkPolicy(ctx context.Context) error {
	if p.cluster.Spec.NetworkPolicy == nil {
		return p.remove(ctx, p.desired.NetworkPolicy)
	}
	return forEach(ctx, p.apply, p.desired.NetworkPolicy)
}

func (p *reconciliation) applyDeployment(ctx context.Context) error {
	applied, err := p.apply(ctx, p.desired.Deployment)
	if err == nil {
		p.deployment = applied.(*appsv1.Deployment)
	}
	return err
}

func forEach(ctx context.Context, do func(context.Context, client.Object) (client.Object, error), children ...client.Object) error {
	for _, child := range children {
		if _, err := do(ctx, child); err != nil {
			return err
		}
	}
	return nil
}

// serving leaves out the relays that are shutting down.
func (p *reconciliation) serving() []relay {
	return slices.DeleteFunc(slices.Clone(p.relays), func(r relay) bool { return r.DeletionTimestamp != nil })
}

// rawCluster is how RealtimeClusters are watched. With a typed watch, one value that passes the schema
// but not Go's decoder, such as a probe's port above 2^31, would stop the watch for all of them.
func rawCluster() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.Kind)
	return object
}

func rawClusters() *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(v1alpha1.Kind.Kind + "List"))
	return list
}

// decode returns at least the metadata and status, so that even a failure can be reported.
func decode(object *unstructured.Unstructured) (*v1alpha1.RealtimeCluster, error) {
	convert := runtime.DefaultUnstructuredConverter.FromUnstructured
	cluster := &v1alpha1.RealtimeCluster{}
	if err := convert(object.Object, cluster); err != nil {
		cluster = &v1alpha1.RealtimeCluster{}
		rest := convert(map[string]any{"metadata": object.Object["metadata"], "status": object.Object["status"]}, cluster)
		return cluster, stall.because(v1alpha1.ReasonInvalidSpec, "the spec cannot be read: %v; correct it", errors.Join(err, rest))
	}
	return cluster, nil
}
