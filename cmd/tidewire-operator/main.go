// Command tidewire-operator runs the RealtimeCluster controller.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/manager/signals"
	"sigs.k8s.io/controller-runtime/pkg/metrics/filters"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/tidewire/tidewire/controllers"
	"github.com/tidewire/tidewire/internal/status"
)

func main() {
	// The heap is mostly caches, so Go's default of letting it double would cost much memory to save little CPU.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50)
	}

	options := controllers.Options{Namespace: os.Getenv("POD_NAMESPACE")}
	base := manager.Options{
		LeaderElectionNamespace:       options.Namespace,
		LeaderElectionReleaseOnCancel: true,
		Metrics:                       server.Options{SecureServing: true, FilterProvider: filters.WithAuthenticationAndAuthorization},
	}
	command := &cobra.Command{
		Use:          "tidewire-operator",
		Short:        "Run the RealtimeCluster controller",
		Version:      status.Version,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(command *cobra.Command, _ []string) error { return run(command.Context(), base, options) },
	}
	flags := command.Flags()
	flags.StringVar(&options.RelayImage, "relay-image", "", "image for specs that name none (default: the operator's own)")
	flags.StringSliceVar(&options.Namespaces, "namespaces", nil, "namespaces to watch (default: all)")
	flags.IntVar(&options.ConcurrentUpgrades, "concurrent-upgrades", 3, "how many RealtimeClusters a new operator rolls out at a time")
	flags.BoolVar(&base.LeaderElection, "leader-elect", true, "work only while holding the lease")
	flags.StringVar(&base.LeaderElectionID, "lease", "tidewire-operator", "name of that lease, in the pod's namespace")
	flags.StringVar(&base.Metrics.BindAddress, "metrics-listen", "0", "address for metrics, over TLS and behind RBAC; 0 for none")
	flags.StringVar(&base.HealthProbeBindAddress, "health-listen", "0", "address for /healthz; 0 for none")
	if command.ExecuteContext(signals.SetupSignalHandler()) != nil {
		os.Exit(1)
	}
}

func run(ctx context.Context, base manager.Options, options controllers.Options) error {
	logger := logr.FromSlogHandler(slog.NewJSONHandler(os.Stderr, nil))
	log.SetLogger(logger)
	klog.SetLogger(logger)

	if options.ConcurrentUpgrades < 1 {
		return errors.New("--concurrent-upgrades must be at least 1")
	}
	cluster, err := config.GetConfig()
	if err != nil {
		return err
	}
	if options.RelayImage == "" {
		if options.RelayImage, err = ownImage(ctx, cluster); err != nil {
			return err
		}
	}
	mgr, err := controllers.NewManager(ctx, cluster, base, options)
	if err != nil {
		return err
	}
	if err := mgr.AddHealthzCheck("ping", healthz.Ping); err != nil {
		return err
	}
	logger.Info("starting", "version", status.Version, "relayImage", options.RelayImage, "namespaces", options.Namespaces)
	return mgr.Start(ctx)
}

// ownImage asks the pod, so that whatever set the operator's image also sets the relays'.
func ownImage(ctx context.Context, cluster *rest.Config) (string, error) {
	key := client.ObjectKey{Namespace: os.Getenv("POD_NAMESPACE"), Name: os.Getenv("POD_NAME")}
	if key.Name == "" {
		return "", errors.New("outside a pod, --relay-image is required")
	}
	api, err := client.New(cluster, client.Options{})
	if err != nil {
		return "", err
	}
	var pod corev1.Pod
	if err := api.Get(ctx, key, &pod); err != nil {
		return "", fmt.Errorf("reading the operator's own pod: %w", err)
	}
	for _, container := range pod.Spec.Containers {
		if container.Name == "operator" {
			return container.Image, nil
		}
	}
	return "", errors.New("this pod has no container named operator: set --relay-image")
}
