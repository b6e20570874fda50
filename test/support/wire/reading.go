package wire

import (
	"context"
	"io"
)

// reading is the goroutine behind a client.
type reading struct {
	cancel context.CancelFunc
	done   chan struct{}
	err    error
}

func (r *reading) start(run func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	r.cancel, r.done = cancel, make(chan struct{})
	go func() {
		defer close(r.done)
		defer cancel()
		r.err = run(ctx)
	}()
}

func (r *reading) stop() {
	r.cancel()
	<-r.done
}

// Done is closed once the client has ended for good.
func (r *reading) Done() <-chan struct{} { return r.done }

// Err is why the client ended, and nil until it has. A close frame gives a wsutil.ClosedError.
func (r *reading) Err() error {
	select {
	case <-r.done:
		return r.err
	default:
		return nil
	}
}

// pump feeds a channel from next, and closes it after Err is set.
func pump[T any](r *reading, conn io.Closer, next func() (T, error)) <-chan T {
	items := make(chan T, unread)
	r.start(func(ctx context.Context) error {
		defer closeWith(ctx, conn)()
		for {
			item, err := next()
			if err != nil {
				return err
			}
			select {
			case items <- item:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	})
	go func() {
		<-r.done
		close(items)
	}()
	return items
}

// closeWith closes conn when ctx ends or the returned function is called.
func closeWith(ctx context.Context, conn io.Closer) func() {
	forget := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return func() {
		forget()
		_ = conn.Close()
	}
}
