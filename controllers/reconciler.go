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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/internal/config"
)

// passInterval is how often a RealtimeCluster is looked at when nothing prompts it.
const passInterval = 5 * time.Second

// +kubebuilder:rbac:groups=tidewire.dev,resources=realtimeclusters,verbs=list;watch
// +kubebuilder:rbac:groups=tidewire.dev,resources=realtimeclusters/status,verbs=update
// +kubebuilder:rbac:groups="",resources=configmaps;services,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch
// +kubebuilder:rbac:groups=batch,resources=jobs,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=list;watch;patch
// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

type reconciler struct {
	client       client.Client
	uncached     client.Reader
	events       events.EventRecorder
	poller       *poller
	defaultImage string
	// memories holds a *memory for each RealtimeCluster's key.
	memories sync.Map
}

// memory saves requests between passes. Losing it does no harm.
type memory struct {
	applied map[string]string
	secrets map[string]secretOutline

	migratedAt, schemaLostAt, reportedAt time.Time
}

// A pass is one reconcile of one RealtimeCluster.
type pass struct {
	*reconciler
	memory  *memory
	cluster *v1alpha1.RealtimeCluster

	deployment    *appsv1.Deployment
	relayPods     []corev1.Pod
	relays        []relay
	migrationPods []corev1.Pod

	settings settingsVersion
	// template names the pod that the spec asks for.
	template string
	migrated string
	// migration is why the migration is not done, and blocker what else kept the spec from being applied.
	migration, blocker *finding
	requeueAfter       time.Duration
}

func (r *reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	object := rawCluster()
	err := r.client.Get(ctx, request.NamespacedName, object)
	if apierrors.IsNotFound(err) || object.GetDeletionTimestamp() != nil {
		// The children go with their owner, and nothing in the database is touched.
		r.memories.Delete(request.NamespacedName)
		r.poller.observe(request.NamespacedName, nil)
		return reconcile.Result{}, nil
	} else if err != nil {
		return reconcile.Result{}, err
	}

	cluster, err := decode(object)
	cluster.Spec.Image = cmp.Or(cluster.Spec.Image, r.defaultImage)
	remembered, _ := r.memories.LoadOrStore(request.NamespacedName, &memory{applied: map[string]string{}, secrets: map[string]secretOutline{}})
	p := &pass{reconciler: r, memory: remembered.(*memory), cluster: cluster, migrated: cluster.Status.Migrated, requeueAfter: passInterval}

	if err := p.observe(ctx); err != nil {
		return reconcile.Result{}, err
	}
	if err == nil {
		err = p.converge(ctx)
	}
	if errors.As(err, &p.blocker) {
		err = nil
	} else if err != nil {
		p.blocker = findingf(v1alpha1.ReasonAPIError, "%v", err)
	}
	if err := errors.Join(err, p.scaleOnly(ctx), p.report(ctx, object)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: p.requeueAfter}, nil
}

// observe reads the children and the relays' last reports, all from memory.
func (p *pass) observe(ctx context.Context) error {
	key := client.ObjectKeyFromObject(p.cluster)
	var deployment appsv1.Deployment
	if err := p.client.Get(ctx, key, &deployment); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("reading the Deployment: %w", err)
	}
	if metav1.IsControlledBy(&deployment, p.cluster) {
		p.deployment = &deployment
	}

	var pods corev1.PodList
	if err := p.client.List(ctx, &pods, ofCluster(p.cluster)); err != nil {
		return fmt.Errorf("listing pods: %w", err)
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	for _, pod := range pods.Items {
		ended := pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		switch component := pod.Labels[componentLabel]; {
		case component == migrateName:
			p.migrationPods = append(p.migrationPods, pod)
		case component == relayName && !ended && p.deployment != nil:
			p.relayPods = append(p.relayPods, pod)
		}
	}
	p.relays = p.poller.observe(key, p.relayPods)
	return nil
}

// converge applies the spec. Settings reach running relays at once; pods change only after the migration.
func (p *pass) converge(ctx context.Context) error {
	file, parsed, err := renderConfig(p.cluster.Spec)
	if err != nil {
		return err
	}
	window := parsed.Drain.Window.Duration
	if fitted := fitDrain(p.cluster.Spec, window, p.relayPods); fitted.Drain != p.cluster.Spec.Drain {
		if file, _, err = renderConfig(fitted); err != nil {
			return err
		}
	}
	if err := checkMemory(p.cluster.Spec.Resources); err != nil {
		return err
	}

	configMap, deployment := buildConfigMap(p.cluster, file), buildDeployment(p.cluster, window)
	p.template = deployment.Spec.Template.Annotations[templateAnnotation]
	needNoSecret := []client.Object{buildService(p.cluster), buildBudget(p.cluster)}
	for _, child := range append(needNoSecret, configMap, deployment) {
		if _, err := p.claim(ctx, child); err != nil {
			return err
		}
	}
	for _, child := range needNoSecret {
		if _, err := p.apply(ctx, child); err != nil {
			return err
		}
	}

	// An upgrade of the operator can bring this refusal to relays that serve, so their Service is kept up first.
	if err := checkStreamKey(p.cluster.Spec, parsed); err != nil {
		return err
	}
	secrets := relaySecrets(p.cluster)
	versions, err := p.secretVersions(ctx, secrets)
	if err != nil {
		return err
	}
	if _, err := p.apply(ctx, configMap); err != nil {
		return err
	}
	p.settings = settingsVersion{file: config.Digest(file), mounts: digest(secrets), revision: digest(file, versions)}
	if err := p.refreshPods(ctx); err != nil {
		return err
	}
	if err := p.requireVolumeSecrets(ctx); err != nil {
		return err
	}
	if p.migration, err = p.migrate(ctx); p.migration != nil || err != nil {
		return err
	}
	applied, err := p.apply(ctx, deployment)
	if err == nil {
		p.deployment = applied.(*appsv1.Deployment)
	}
	return err
}

// serving leaves out the relays that are shutting down.
func (p *pass) serving() []relay {
	return slices.DeleteFunc(slices.Clone(p.relays), func(r relay) bool { return r.DeletionTimestamp != nil })
}

// rawCluster is how RealtimeClusters are watched. With a typed watch, one value that passes the schema
// but not Go's decoder, such as a probe's port above 2^31, would stop the watch for all of them.
func rawCluster() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(v1alpha1.Kind)
	return object
}

// decode returns at least the metadata and status, so that even a failure can be reported.
func decode(object *unstructured.Unstructured) (*v1alpha1.RealtimeCluster, error) {
	convert := runtime.DefaultUnstructuredConverter.FromUnstructured
	cluster := &v1alpha1.RealtimeCluster{}
	if err := convert(object.Object, cluster); err != nil {
		cluster = &v1alpha1.RealtimeCluster{}
		rest := convert(map[string]any{"metadata": object.Object["metadata"], "status": object.Object["status"]}, cluster)
		return cluster, findingf(v1alpha1.ReasonInvalidSpec, "the spec cannot be read: %v; correct it", errors.Join(err, rest))
	}
	return cluster, nil
}
