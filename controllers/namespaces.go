package controllers

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilwait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/tidewire/tidewire/api/v1alpha1"
)

// scope sorts the configured namespaces by whether the operator has rights in them. Deleting a namespace
// also deletes the operator's Role there, and the cache would then never sync, for any namespace.
type scope struct {
	clusters           metadata.Getter
	allowed, forbidden []string
}

func newScope(ctx context.Context, config *rest.Config, namespaces []string) (*scope, error) {
	api, err := metadata.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	s := &scope{clusters: api.Resource(v1alpha1.GroupVersion.WithResource("realtimeclusters"))}
	for _, namespace := range namespaces {
		if apierrors.IsForbidden(s.try(ctx, namespace)) {
			s.forbidden = append(s.forbidden, namespace)
		} else {
			s.allowed = append(s.allowed, namespace)
		}
	}
	if len(s.forbidden) == 0 {
		return s, nil
	}
	err = fmt.Errorf("the operator has no rights in the namespaces %q: create them and upgrade the chart, or take them out of watchNamespaces", s.forbidden)
	if len(s.allowed) == 0 {
		return nil, err
	}
	log.FromContext(ctx).Error(err, "watching the others")
	return s, nil
}

func (s *scope) try(ctx context.Context, namespace string) error {
	_, err := s.clusters.Namespace(namespace).List(ctx, metav1.ListOptions{Limit: 1})
	return err
}

// Start ends the operator once a forbidden namespace is allowed, since a running cache cannot take on another.
func (s *scope) Start(ctx context.Context) (restart error) {
	_ = utilwait.PollUntilContextCancel(ctx, recheckInterval, false, func(ctx context.Context) (done bool, _ error) {
		for _, namespace := range s.forbidden {
			if s.try(ctx, namespace) == nil {
				restart = fmt.Errorf("restarting to watch the namespace %q as well", namespace)
			}
		}
		return restart != nil, nil
	})
	return restart
}

// NeedLeaderElection is false, since a standby's cache would be as incomplete.
func (*scope) NeedLeaderElection() bool { return false }
