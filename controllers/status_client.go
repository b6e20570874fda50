package controllers

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/tidewire/tidewire/internal/status"
)

const (
	pollTimeout    = 3 * time.Second
	maxReportBytes = 1 << 20
)

// statusClient asks one relay for /status, over a connection that it keeps. Most of an idle operator's work is
// here, and an http.Transport would add two goroutines and their buffers for each relay.
type statusClient struct {
	address string
	conn    net.Conn
	// untie stops the context from closing conn.
	untie func() bool
}

// fetch must be given the same context each time, and its end closes the connection.
func (c *statusClient) fetch(ctx context.Context) (*status.Report, error) {
	deadline := time.Now().Add(pollTimeout)
	if c.conn == nil {
		conn, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", c.address)
		if err != nil {
			return nil, err
		}
		c.conn, c.untie = conn, context.AfterFunc(ctx, func() { _ = conn.Close() })
	}
	report, err := c.exchange(deadline)
	if err != nil {
		c.untie()
		_ = c.conn.Close()
		c.conn = nil
	}
	return report, err
}

func (c *statusClient) exchange(deadline time.Time) (*status.Report, error) {
	_ = c.conn.SetDeadline(deadline) // This fails only where the write does too.
	if _, err := fmt.Fprintf(c.conn, "GET /status HTTP/1.1\r\nHost: %s\r\n\r\n", c.address); err != nil {
		return nil, err
	}
	response, err := http.ReadResponse(bufio.NewReaderSize(io.LimitReader(c.conn, maxReportBytes), 1<<10), nil)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d", c.address, response.StatusCode)
	}
	var report status.Report
	if err := json.NewDecoder(response.Body).Decode(&report); err != nil {
		return nil, fmt.Errorf("%s did not answer with a report: %w", c.address, err)
	}
	// Every relay lists all the others, which would make our memory grow with the square of their number.
	report.Log.Relays = nil
	return &report, nil
}
