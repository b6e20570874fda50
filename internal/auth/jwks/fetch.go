package jwks

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/tidewire/tidewire/internal/config"
)

const (
	fetchTimeout = 5 * time.Second
	maxSetBytes  = 256 << 10
)

// fetch reads the keys at auth.jwks.url. Its errors do not quote the URL, which may hold a secret.
func fetch(ctx context.Context, settings *config.Settings) ([]key, error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	body, err := get(ctx, settings)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	_, untrusted := errors.AsType[x509.UnknownAuthorityError](err)
	switch {
	case err == nil:
		return parseSet(body)
	case tooLarge:
		return nil, fmt.Errorf("the answer is larger than %d bytes", maxSetBytes)
	case untrusted:
		return nil, fmt.Errorf("%w: give the provider's CA in %s, or in app.caSecretRef under the operator", err, config.AppCAVar)
	case errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("the provider does not answer within %v", fetchTimeout)
	}
	return nil, err
}

func get(ctx context.Context, settings *config.Settings) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, settings.Auth.JWKS.URL, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Accept", "application/json, application/jwk-set+json")
	client := http.Client{
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: settings.AppTLS(), DisableKeepAlives: true, MaxResponseHeaderBytes: maxSetBytes,
		},
		// A redirect could lead to plain HTTP, or to a host that the owner has not named.
		CheckRedirect: func(*http.Request, []*http.Request) error {
			return errors.New("the answer is a redirect: give the URL that it leads to")
		},
	}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("the provider answers HTTP %d", response.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxSetBytes))
}
