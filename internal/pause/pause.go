// Package pause sleeps no longer than a context lasts.
package pause

import (
	"context"
	"time"
)

// For sleeps, and reports whether ctx is still live.
func For(ctx context.Context, duration time.Duration) bool {
	select {
	case <-time.After(duration):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
