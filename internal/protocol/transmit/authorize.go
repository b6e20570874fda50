package transmit

import (
	"context"
	"fmt"
	"net/http"

	"github.com/tidewire/tidewire/internal/app"
	"github.com/tidewire/tidewire/internal/metrics"
)

const webhookTries = 5

var webhookCall = metrics.NewAppCall("webhook")

// denial is a final no, as opposed to a failure to find out.
type denial string

func (d denial) Error() string { return string(d) }

const errClosed denial = "this channel is not open to you"

// authorize decides on a subscribe, with the headers of its request. public says that anyone would have been let in.
func (s *Server) authorize(ctx context.Context, post posted, from http.Header) (granted grant, public bool, err error) {
	policy := s.policy()
	decided, refusal := policy.DecideTransmit(post.Channel)
	granted = grant{Name: post.Channel}
	switch {
	case refusal != nil:
		refusal.Log()
		err = denial(string(errClosed) + ": " + refusal.Cause)
	case decided.Stream == "":
		err = s.askApp(ctx, policy.Auth.Webhook.URL, post, from)
	case !decided.Public:
		granted.Signed = decided.Stream
	}
	return granted, decided.Public, err
}

func (s *Server) askApp(ctx context.Context, url string, post posted, from http.Header) error {
	header := http.Header{}
	for _, name := range []string{"Cookie", "Authorization", "X-Xsrf-Token"} {
		if values := from[name]; values != nil {
			header[name] = values
		}
	}
	var allowed bool
	call := app.Call{Kind: webhookCall, URL: url, Header: header, Body: post, Read: func(status int, _ []byte) error {
		if status >= http.StatusInternalServerError {
			return fmt.Errorf("HTTP %d", status)
		}
		// A redirect denies too: it is an app's usual way to ask for a login.
		allowed = status/100 == 2
		return nil
	}}
	err := app.Retry(ctx, webhookTries, func() error { return s.app.Post(ctx, call) })
	if err == nil && !allowed {
		return errClosed
	}
	return err
}
