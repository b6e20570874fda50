// Package spec has the steps that every Ginkgo suite takes. It is meant to be dot-imported, like Gomega.
package spec

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/tidewire/tidewire/test/support/browser"
	"github.com/tidewire/tidewire/test/support/npm"
)

const launchTimeout = 3 * time.Minute

// Must unwraps a result, failing the spec on an error.
func Must[T any](value T, err error) T {
	GinkgoHelper()
	Expect(err).NotTo(HaveOccurred())
	return value
}

// Within is a context for one step, with nothing to cancel.
func Within(timeout time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	time.AfterFunc(timeout, cancel)
	return ctx
}

// StartNode runs the driver of the real npm clients until the spec ends.
func StartNode() *npm.Driver {
	GinkgoHelper()
	driver := Must(npm.Start())
	DeferCleanup(driver.Close)
	return driver
}

// StartChromium runs a headless browser until the spec ends.
func StartChromium() *browser.Browser {
	GinkgoHelper()
	chromium := Must(browser.Launch(Within(launchTimeout)))
	DeferCleanup(chromium.Close)
	return chromium
}
