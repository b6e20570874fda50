package main

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"sync"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	publicPort = "8080"
	adminPort  = "9090"
)

// endpoints returns the host:port of each ready replica. It fails if there is none.
type endpoints func(context.Context) ([]string, error)

// serviceEndpoints reaches a Service's pods directly, as ingress controllers do.
// The Service's own choice is random, and would often put two clients on one replica.
func serviceEndpoints(kubeconfig, namespace, service string) (func(port string) endpoints, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	client, err := discovery.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return func(port string) endpoints {
		return func(ctx context.Context) ([]string, error) {
			list, err := client.EndpointSlices(namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + service})
			if err != nil {
				return nil, err
			}
			return readyAddrs(list.Items, port)
		}
	}, nil
}

func readyAddrs(all []discoveryv1.EndpointSlice, port string) (addrs []string, err error) {
	for _, slice := range all {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; ready == nil || *ready {
				addrs = append(addrs, net.JoinHostPort(endpoint.Addresses[0], port))
			}
		}
	}
	if len(addrs) == 0 {
		return nil, errors.New("no relay is ready")
	}
	slices.Sort(addrs)
	return addrs, nil
}

var direct = &http.Transport{DisableKeepAlives: true}

// forward passes a request to the replica that choose picks.
func (e endpoints) forward(w http.ResponseWriter, r *http.Request, choose func(addrs []string) string) {
	addrs, err := e(r.Context())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	(&httputil.ReverseProxy{
		Transport: direct,
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "http", choose(addrs)
		},
	}).ServeHTTP(w, r)
}

func toAny(relays endpoints) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		relays.forward(w, r, func(addrs []string) string { return addrs[0] })
	}
}

// spreader keeps a window's two clients on different replicas, and evens out each protocol's clients.
type spreader struct {
	relays endpoints

	mu   sync.Mutex
	open []*client
}

type client struct{ window, path, addr string }

func (s *spreader) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := &client{window: r.URL.Query().Get("uid"), path: r.URL.Path}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.open = slices.DeleteFunc(s.open, func(other *client) bool { return other == c })
	}()
	s.relays.forward(w, r, func(addrs []string) string {
		s.mu.Lock()
		defer s.mu.Unlock()
		c.addr = slices.MinFunc(addrs, func(a, b string) int { return s.crowding(a, c) - s.crowding(b, c) })
		s.open = append(s.open, c)
		return c.addr
	})
}

func (s *spreader) crowding(addr string, c *client) (weight int) {
	for _, other := range s.open {
		switch {
		case other.addr != addr:
		case other.path == c.path:
			weight++
		case other.window == c.window:
			weight += len(s.open)
		}
	}
	return weight
}
