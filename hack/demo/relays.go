package main

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strings"
	"sync/atomic"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	discovery "k8s.io/client-go/kubernetes/typed/discovery/v1"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	publicPort = "8080"
	adminPort  = "9090"
)

// relays reaches a Service's endpoints directly, as ingress controllers do.
// The Service's own choice is random, and would often put two windows on one replica.
type relays struct {
	slices  discovery.EndpointSliceInterface
	service string
}

// A choice picks one of n replicas.
type choice func(n int) int

func first(int) int { return 0 }

func inTurn(start int) choice {
	var taken atomic.Int64
	return func(n int) int { return (start + int(taken.Add(1)-1)) % n }
}

func newRelays(kubeconfig, namespace, service string) (relays, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return relays{}, err
	}
	config.QPS = -1
	client, err := discovery.NewForConfig(config)
	if err != nil {
		return relays{}, err
	}
	return relays{client.EndpointSlices(namespace), service}, nil
}

func (r relays) ready(ctx context.Context) ([]string, error) {
	list, err := r.slices.List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + r.service})
	if err != nil {
		return nil, err
	}
	var ips []string
	for _, slice := range list.Items {
		for _, endpoint := range slice.Endpoints {
			if ready := endpoint.Conditions.Ready; ready == nil || *ready {
				ips = append(ips, endpoint.Addresses[0])
			}
		}
	}
	if len(ips) == 0 {
		return nil, errors.New("no relay is ready")
	}
	slices.Sort(ips)
	return ips, nil
}

func (r relays) proxy(port string, choose choice) *httputil.ReverseProxy {
	var dialer net.Dialer
	return &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) {
			request.Out.URL.Scheme, request.Out.URL.Host = "http", r.service
		},
		Transport: &http.Transport{
			DisableKeepAlives: true,
			DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
				ips, err := r.ready(ctx)
				if err != nil {
					return nil, err
				}
				return dialer.DialContext(ctx, network, net.JoinHostPort(ips[choose(len(ips))], port))
			},
		},
	}
}

// announcingReplica repeats the replica header as a named event, since EventSource cannot read headers.
func announcingReplica(proxy *httputil.ReverseProxy) http.Handler {
	proxy.ModifyResponse = func(response *http.Response) error {
		if response.StatusCode != http.StatusOK {
			return nil
		}
		event := "event: replica\ndata: " + response.Header.Get("X-Tidewire-Replica") + "\n\n"
		response.Body = struct {
			io.Reader
			io.Closer
		}{io.MultiReader(strings.NewReader(event), response.Body), response.Body}
		return nil
	}
	// A 502 would end an EventSource for good; after a broken connection it tries again.
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	return proxy
}
