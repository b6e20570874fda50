package transmit

import (
	"context"
	"net/http"
)

// denial is a final no, as opposed to a failure to find out.
type denial string

func (d denial) Error() string { return string(d) }

const errClosed denial = "this channel is not open to you"

// authorize decides on a subscribe, and passes the app's cookies on to the client. public says that anyone would have been let in.
func (s *Server) authorize(ctx context.Context, post posted, response http.ResponseWriter, request *http.Request) (granted grant, public bool, err error) {
	policy := s.policy()
	decided, refusal := policy.DecideTransmit(post.Channel)
	granted = grant{Name: post.Channel}
	switch {
	case refusal != nil:
		refusal.Log()
		err = denial(string(errClosed) + ": " + refusal.Cause)
	case decided.Stream == "":
		err = s.askApp(ctx, policy.Auth.Webhook.URL, post, response, request)
	case !decided.Public:
		granted.Signed = decided.Stream
	}
	return granted, decided.Public, err
}

func (s *Server) askApp(ctx context.Context, url string, post posted, response http.ResponseWriter, request *http.Request) error {
	verdict, err := s.app.AskWebhook(ctx, url, post, request)
	response.Header()["Set-Cookie"] = verdict.Cookies
	if err == nil && !verdict.Allows() {
		return errClosed
	}
	return err
}
