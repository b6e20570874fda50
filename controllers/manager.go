package controllers

import (
	"context"
	"errors"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/tidewire/tidewire/api/v1alpha1"
	"github.com/tidewire/tidewire/controllers/resources"
)

const (
	workers          = 8
	reconcileTimeout = 30 * time.Second

	// Both indexes hold namespace/name: of a child's RealtimeCluster, and of a RealtimeCluster's Secrets.
	clusterIndex = "cluster"
	secretIndex  = "secret"
)

// Options are the operator's own settings.
type Options struct {
	// RelayImage is used where a spec names none.
	RelayImage string
	// Namespaces limits the operator to these. Empty means all.
	Namespaces []string
	// Namespace is where the operator's own pod runs, which a NetworkPolicy must admit.
	Namespace string
	// ConcurrentUpgrades is how many RealtimeClusters a new operator rolls out at a time.
	ConcurrentUpgrades int
}

// NewManager returns a manager that runs the controller. It sets the scheme, cache and client in base.
func NewManager(ctx context.Context, config *rest.Config, base manager.Options, options Options) (manager.Manager, error) {
	base.Scheme = runtime.NewScheme()
	schemes := runtime.NewSchemeBuilder(corev1.AddToScheme, appsv1.AddToScheme, batchv1.AddToScheme, policyv1.AddToScheme,
		networkingv1.AddToScheme, v1alpha1.AddToScheme)
	if err := schemes.AddToScheme(base.Scheme); err != nil {
		return nil, err
	}
	watched, err := newScope(ctx, config, options.Namespaces)
	if err != nil {
		return nil, err
	}
	base.Cache = cacheOptions(watched.allowed)
	base.Client = client.Options{FieldOwner: resources.OperatorName, Cache: &client.CacheOptions{Unstructured: true}}
	mgr, err := manager.New(config, base)
	if err != nil {
		return nil, err
	}

	r := &reconciler{
		client:   mgr.GetClient(),
		uncached: mgr.GetAPIReader(),
		events:   mgr.GetEventRecorder(resources.OperatorName),
		options:  options,
		upgrades: &upgrades{limit: options.ConcurrentUpgrades},
		poller:   newPoller(),
	}
	indexer := mgr.GetFieldIndexer()
	if err := errors.Join(
		indexer.IndexField(ctx, &corev1.Pod{}, clusterIndex, clusterKeys),
		indexer.IndexField(ctx, &batchv1.Job{}, clusterIndex, clusterKeys),
		indexer.IndexField(ctx, rawCluster(), secretIndex, secretKeys),
		mgr.Add(r.poller),
		mgr.Add(watched),
		// The manager starts this only in the leader.
		mgr.Add(manager.RunnableFunc(func(context.Context) error { leaderGauge.Set(1); return nil })),
	); err != nil {
		return nil, fmt.Errorf("preparing the cache (is the RealtimeCluster CRD installed?): %w", err)
	}

	watches := builder.ControllerManagedBy(mgr).
		For(rawCluster()).
		Watches(secretMetadata(), handler.EnqueueRequestsFromMapFunc(r.clustersUsing)).
		WatchesRawSource(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
			r.poller.reconcile = func(cluster types.NamespacedName, within time.Duration) {
				queue.AddAfter(reconcile.Request{NamespacedName: cluster}, within)
			}
			return nil
		})).
		WithOptions(controller.Options{
			MaxConcurrentReconciles: workers,
			ReconciliationTimeout:   reconcileTimeout,
			RateLimiter:             workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](100*time.Millisecond, recheckInterval),
		})
	for _, child := range childKinds() {
		watches.Watches(child, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, child client.Object) []reconcile.Request {
			return []reconcile.Request{{NamespacedName: clusterOf(child)}}
		}))
	}
	return mgr, watches.Complete(r)
}

func childKinds() []client.Object {
	return []client.Object{
		&corev1.ConfigMap{}, &corev1.Service{}, &policyv1.PodDisruptionBudget{}, &appsv1.Deployment{}, &batchv1.Job{}, &corev1.Pod{},
		&networkingv1.NetworkPolicy{},
	}
}

func cacheOptions(namespaces []string) cache.Options {
	options := cache.Options{DefaultTransform: stripUnused, ByObject: map[client.Object]cache.ByObject{}}
	for _, child := range childKinds() {
		options.ByObject[child] = cache.ByObject{Label: labels.SelectorFromSet(labels.Set{resources.ManagedByLabel: resources.OperatorName})}
	}
	if len(namespaces) > 0 {
		options.DefaultNamespaces = map[string]cache.Config{}
	}
	for _, namespace := range namespaces {
		options.DefaultNamespaces[namespace] = cache.Config{}
	}
	return options
}

// stripUnused drops what the operator never reads before an object is cached.
func stripUnused(cached any) (any, error) {
	switch object := cached.(type) {
	case *metav1.PartialObjectMetadata:
		// A Secret's annotations can hold its contents, as kubectl apply leaves them.
		object.ObjectMeta = metav1.ObjectMeta{Namespace: object.Namespace, Name: object.Name, ResourceVersion: object.ResourceVersion}
	case *corev1.Pod:
		containers := object.Spec.Containers
		object.Spec = corev1.PodSpec{}
		for _, container := range containers {
			object.Spec.Containers = append(object.Spec.Containers, corev1.Container{Name: container.Name, Ports: container.Ports})
		}
	case *appsv1.Deployment:
		object.Spec.Template.Spec = corev1.PodSpec{}
	case *batchv1.Job:
		object.Spec.Template = corev1.PodTemplateSpec{}
	}
	return cache.TransformStripManagedFields()(cached)
}

func clusterOf(child client.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: child.GetNamespace(), Name: child.GetLabels()[resources.ClusterLabel]}
}

func clusterKeys(child client.Object) []string { return []string{clusterOf(child).String()} }

func ofCluster(cluster *v1alpha1.RealtimeCluster) client.ListOption {
	return client.MatchingFields{clusterIndex: client.ObjectKeyFromObject(cluster).String()}
}

func secretKeys(object client.Object) (keys []string) {
	// A spec that cannot be read names no Secret, and its reconcile reports why.
	cluster, _ := decode(object.(*unstructured.Unstructured))
	add := func(name string) {
		keys = append(keys, types.NamespacedName{Namespace: cluster.Namespace, Name: name}.String())
	}
	for _, secret := range append(resources.RelaySecrets(cluster), resources.MigrationSecrets(cluster)...) {
		add(secret.Name)
	}
	for _, volume := range cluster.Spec.Pod.ExtraVolumes {
		if volume.Secret != nil {
			add(volume.Secret.SecretName)
		}
	}
	return keys
}

func (r *reconciler) clustersUsing(ctx context.Context, secret client.Object) (requests []reconcile.Request) {
	clusters := rawClusters()
	if err := r.client.List(ctx, clusters, client.MatchingFields{secretIndex: client.ObjectKeyFromObject(secret).String()}); err != nil {
		log.FromContext(ctx).Error(err, "finding the users of a Secret")
	}
	for _, cluster := range clusters.Items {
		requests = append(requests, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(&cluster)})
	}
	return requests
}
