package controllers

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/tidewire/tidewire/internal/status"
)

// An event's note may have 1,024 bytes.
const maxMessageBytes = 900

var validReason = regexp.MustCompile(`^[A-Z][A-Za-z0-9]{0,63}$`)

// A category says what it takes for a cause to end. An error that is not a cause is retried with backoff.
type category int

const (
	// normal is a healthy state, or a step of a healthy change.
	normal category = iota
	// wait is a fault that often ends by itself, as when a database and its Secret are still being made.
	wait
	// stall is a fault that a person must correct.
	stall
	// paused lasts until a person clears spec.paused.
	paused
)

// A cause is the reason and message of a condition. A step returns one as its error to stop the steps after it.
type cause struct {
	category        category
	reason, message string
}

func (c *cause) Error() string { return c.message }

func (c category) because(reason, format string, args ...any) *cause {
	message := strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")
	if len(message) > maxMessageBytes {
		message = message[:maxMessageBytes] + "…"
	}
	return &cause{c, reason, strings.ToValidUTF8(message, "")}
}

// reported makes a cause from a relay's or a migration's reason. The fallback replaces one that the API server would refuse.
func reported(reason, fallback status.Reason, format string, args ...any) *cause {
	if !validReason.MatchString(string(reason)) {
		reason = fallback
	}
	if reason.Transient() {
		return wait.because(string(reason), format, args...)
	}
	return stall.because(string(reason), format, args...)
}

func (c *cause) aboutSchema() bool   { return c != nil && status.Reason(c.reason).AboutSchema() }
func (c *cause) aboutDatabase() bool { return c != nil && status.Reason(c.reason).AboutDatabase() }

func only(c *cause, when bool) *cause {
	if when {
		return c
	}
	return nil
}

func first[T any](items []T, find func(T) *cause) *cause {
	for _, item := range items {
		if found := find(item); found != nil {
			return found
		}
	}
	return nil
}
