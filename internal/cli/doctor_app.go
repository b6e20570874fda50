package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/auth/jwks"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store/inspect"
)

// probeName is the connection and the channel that doctor asks the app about.
const probeName = "tidewire-doctor"

func (e *examination) currentSettings() *config.Settings { return e.settings }

// checkRPC connects as a visitor who has no cookies. A refusal proves as much as a welcome.
func (e *examination) checkRPC(ctx context.Context) (string, error) {
	visit, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://localhost/cable", nil)
	if err != nil {
		return "", err
	}
	visit.RemoteAddr = "127.0.0.1:0"
	session := app.NewRPCSession(app.New(e.currentSettings), e.currentSettings, e.settings.Rails.RPCURL, probeName, visit)
	answer, err := session.Connect(ctx)
	switch {
	case errors.Is(err, app.ErrRaised):
		return "", inspect.Warnf("the app takes the key, but its connection class fails for a visitor with no cookies: %v", err)
	case err != nil:
		return "", status.Problemf(status.AppUnusable, "a call to rails.rpcURL fails: %v", err)
	case answer.Refused():
		return "the app takes the key, and refuses a visitor with no cookies", nil
	}
	_ = session.Disconnect(ctx, nil) // This is a courtesy: the connect has shown that calls work.
	return "the app takes the key, and admits a visitor with no cookies", nil
}

// checkCable opens a socket as a visitor who has no cookies. The initializer speaks before the app decides.
func (e *examination) checkCable(ctx context.Context) (string, error) {
	address, err := url.Parse(e.settings.Rails.CableURL)
	if err != nil {
		return "", err
	}
	visit := &http.Request{
		Host: address.Hostname(), URL: &url.URL{Path: "/cable"}, RequestURI: "/cable", RemoteAddr: "127.0.0.1:0",
		Header: http.Header{"Origin": {"https://" + address.Hostname()}, "X-Forwarded-Proto": {"https"}},
	}
	socket, err := app.New(e.currentSettings).NewCableRequest(address.String(), visit, nil).Connect(ctx)
	switch {
	case errors.Is(err, app.ErrRaised):
		return "", inspect.Warnf("the app has the initializer, but its connection class fails for a visitor with no cookies")
	case errors.Is(err, app.HandshakeError(http.StatusForbidden)):
		return "", inspect.Warnf("the app's config.hosts refuse the host %s, so doctor cannot look further; relays send the browser's host", visit.Host)
	case err != nil:
		return "", status.Problemf(status.AppUnusable, "a socket to rails.cableURL fails: %v", err)
	}
	defer socket.Close()
	if !socket.Initializer {
		return "", inspect.Warning(status.WithoutInitializer)
	}
	return "the app's Action Cable answers, and has the initializer", nil
}

func (e *examination) checkJWKS(ctx context.Context) (string, error) {
	report := jwks.New(e.currentSettings).Fetch(ctx)
	if report.Error != "" {
		return "", status.Problemf(status.AppUnusable, "auth.jwks.url gives no keys: %s", report.Error)
	}
	return fmt.Sprintf("the provider's keys can be read, and relays can use %d of them", report.Keys), nil
}

// checkWebhook asks about a channel that the app has no rule for, so the right answer is a denial.
func (e *examination) checkWebhook(ctx context.Context) (string, error) {
	post := map[string]string{"uid": probeName, "channel": probeName}
	verdict, err := app.New(e.currentSettings).TryWebhook(ctx, e.settings.Auth.Webhook.URL, post, http.Header{})
	switch {
	case err != nil:
		return "", status.Problemf(status.AppUnusable, "a call to auth.webhook.url fails: %v", err)
	case verdict.Allows():
		return "", inspect.Warnf("the app lets a visitor with no cookies read a channel that it has never heard of: add a last rule that denies")
	case verdict.Status == http.StatusNotFound || verdict.Status == http.StatusMethodNotAllowed || verdict.Status/100 == 3:
		return "", inspect.Warnf("the app answers HTTP %d, which denies: unless that is how it says no, check the scheme and path of auth.webhook.url", verdict.Status)
	}
	return fmt.Sprintf("the app denies a visitor with no cookies, with HTTP %d", verdict.Status), nil
}
