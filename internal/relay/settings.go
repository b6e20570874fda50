package relay

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/tidewire/tidewire/internal/auth"
	"github.com/tidewire/tidewire/internal/auth/jwks"
	"github.com/tidewire/tidewire/internal/config"
	"github.com/tidewire/tidewire/internal/status"
	"github.com/tidewire/tidewire/internal/store"
)

const (
	reloadInterval = 500 * time.Millisecond
	settleInterval = 100 * time.Millisecond
	// A URL that was refused is tried less often, since each failed login is logged by the server.
	urlRetryInterval = 2 * time.Second
)

var errUnsettled = errors.New("the settings are still being written")

// liveSettings follows the config file and the secrets' files, and keeps the last good ones in force.
type liveSettings struct {
	path         string
	stores       []store.Store
	policy       atomic.Pointer[auth.Policy]
	report       atomic.Pointer[status.Config]
	providerKeys *jwks.Cache

	refusedURL string
	refusedAt  time.Time
	refusal    error
}

func loadSettings(path string) (*liveSettings, error) {
	revision := currentRevision()
	settings, err := config.Load(path)
	if err != nil {
		return nil, err
	}
	live := &liveSettings{path: path}
	live.providerKeys = jwks.New(live.get)
	policy := auth.NewPolicy(settings)
	policy.ProviderKeys = live.providerKeys
	live.policy.Store(policy)
	live.publish(revision, nil)
	return live, nil
}

// currentRevision is read before the settings, so that it never claims more than they hold.
func currentRevision() string {
	revision, _ := config.Lookup(config.RevisionVar) // It is only a label.
	return revision
}

func (l *liveSettings) get() *config.Settings { return l.policy.Load().Settings }

func (l *liveSettings) watch(ctx context.Context) {
	every(ctx, reloadInterval, func() {
		revision := currentRevision()
		if err := l.reload(ctx); !errors.Is(err, errUnsettled) {
			l.publish(revision, err)
		}
	})
}

func (l *liveSettings) reload(ctx context.Context) error {
	current := l.get()
	next, err := config.Load(l.path)
	if err != nil {
		return err
	}
	if reflect.DeepEqual(next, current) {
		return nil
	}
	// A file that is rewritten in place is empty or cut short for a moment, and the defaults would apply.
	time.Sleep(settleInterval)
	if again, _ := config.Load(l.path); !reflect.DeepEqual(next, again) {
		return errUnsettled
	}
	if next.Digest != current.Digest && next.Digest == config.Digest(nil) {
		return errors.New("config: the file has become empty: write {} for the defaults")
	}
	if next.Database.Schema != current.Database.Schema || next.Database.Table != current.Database.Table {
		return errors.New("config: database.schema and database.table change only with a restart")
	}
	// A password may reach the relay before it reaches the server. The rest need not wait for that.
	if next.DatabaseURL != current.DatabaseURL {
		if err = l.switchDatabases(ctx, next.DatabaseURL); err != nil {
			next.DatabaseURL = current.DatabaseURL
		}
	}
	if !reflect.DeepEqual(next, current) {
		l.policy.Store(l.policy.Load().ReplacedBy(next))
		l.providerKeys.Refresh()
		slog.Info("settings changed", "digest", next.Digest)
	}
	return err
}

// switchDatabases adopts a URL only if it leads to a database that a relay can use.
func (l *liveSettings) switchDatabases(ctx context.Context, url string) error {
	if url == l.refusedURL && time.Since(l.refusedAt) < urlRetryInterval {
		return l.refusal
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	err := store.CheckSwitch(ctx, l.get().DatabaseURL, url, l.get().Database)
	for _, open := range l.stores {
		if err == nil {
			err = open.Switch(url)
		}
	}
	if err != nil {
		l.refusedURL, l.refusedAt = url, time.Now()
		l.refusal = fmt.Errorf("the new %s is not in use: %w", config.DatabaseURLVar, status.ProblemOf(err))
		return l.refusal
	}
	return nil
}

func (l *liveSettings) publish(revision string, refused error) {
	settings := l.get()
	report := &status.Config{
		Digest: settings.Digest, Revision: revision,
		PollingInterval:  settings.Tuning.PollingInterval.String(),
		Retention:        settings.Tuning.Retention.String(),
		LateCommitWindow: settings.Tuning.LateCommitWindow.String(),
	}
	if refused != nil {
		report.Error = refused.Error()
	}
	if problem, ok := errors.AsType[*status.Problem](refused); ok {
		report.Reason = problem.Reason
	}
	if previous := l.report.Swap(report); refused != nil && previous.Error != report.Error {
		slog.Error("keeping the last good settings", "error", refused)
	}
}

// every runs work, then rests for interval, until ctx ends.
func every(ctx context.Context, interval time.Duration, work func()) {
	for ctx.Err() == nil {
		work()
		select {
		case <-time.After(interval):
		case <-ctx.Done():
		}
	}
}
