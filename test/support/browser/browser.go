// Package browser drives headless Chromium.
//
//	chromium, err := browser.Launch(ctx)
//	defer chromium.Close()
//	site, err := chromium.Serve(ctx, browser.Site{
//		Body:   `<turbo-cable-stream-source channel="Turbo::StreamsChannel" …>`,
//		Script: `import "@hotwired/turbo-rails"`,
//		Relay:  relay.URL,
//	})
//	page, err := chromium.Open(ctx, site)
//	Eventually(page.Text).WithArguments(ctx, "#messages").Should(Equal("hello"))
package browser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"time"

	"github.com/tidewire/tidewire/test/support/node"
)

// Browser is a Chromium process.
type Browser struct {
	script *node.Script
	sites  []*httptest.Server
}

// Launch starts the program that CHROMIUM names, or else chromium.
func Launch(ctx context.Context) (*Browser, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	if err != nil {
		return nil, fmt.Errorf("install the package chromium, or set CHROMIUM: %w", err)
	}
	script, err := node.Start("browser.js", nil)
	if err != nil {
		return nil, err
	}
	b := &Browser{script: script}
	if err := script.Call(ctx, "launch", node.Args{"executablePath": program}, nil); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// Close ends Chromium and the sites that it served.
func (b *Browser) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	err := errors.Join(b.script.Call(ctx, "quit", nil, nil), b.script.Close())
	for _, site := range b.sites {
		site.CloseClientConnections()
		site.Close()
	}
	return err
}

// Page is a window with cookies and connections of its own.
type Page struct {
	script *node.Script
	tab    int
}

// Open loads url in a new window.
func (b *Browser) Open(ctx context.Context, url string) (*Page, error) {
	page := &Page{script: b.script}
	err := b.script.Call(ctx, "open", node.Args{"url": url}, &page.tab)
	return page, err
}

// call runs a method of Playwright's Page. Those that take a selector wait for its element.
func (p *Page) call(ctx context.Context, result any, method string, args ...any) error {
	return p.script.Call(ctx, "page", node.Args{"tab": p.tab, "method": method, "args": args}, result)
}

// Eval returns the value of a JavaScript expression or its promise, as encoding/json decodes it.
func (p *Page) Eval(ctx context.Context, expression string) (value any, err error) {
	err = p.call(ctx, &value, "evaluate", expression)
	return value, err
}

// Text is the text content of the first element that matches.
func (p *Page) Text(ctx context.Context, selector string) (text string, err error) {
	err = p.call(ctx, &text, "textContent", selector)
	return text, err
}

// Fill replaces the text of an input.
func (p *Page) Fill(ctx context.Context, selector, text string) error {
	return p.call(ctx, nil, "fill", selector, text)
}

// Press presses a key, such as Enter, in an element.
func (p *Page) Press(ctx context.Context, selector, key string) error {
	return p.call(ctx, nil, "press", selector, key)
}

// DoubleClick clicks an element twice.
func (p *Page) DoubleClick(ctx context.Context, selector string) error {
	return p.call(ctx, nil, "dblclick", selector)
}

// Resize sets the size of the viewport.
func (p *Page) Resize(ctx context.Context, width, height int) error {
	return p.call(ctx, nil, "setViewportSize", node.Args{"width": width, "height": height})
}

// SetOffline turns the page's network off or on, with the events that a device gives.
func (p *Page) SetOffline(ctx context.Context, offline bool) error {
	return p.script.Call(ctx, "offline", node.Args{"tab": p.tab, "offline": offline}, nil)
}

// SetFrozen stops or resumes the page's timers and events, as a browser does to a tab in the background.
func (p *Page) SetFrozen(ctx context.Context, frozen bool) error {
	return p.script.Call(ctx, "freeze", node.Args{"tab": p.tab, "frozen": frozen}, nil)
}

// Screenshot writes the whole page to a PNG file.
func (p *Page) Screenshot(ctx context.Context, path string) error {
	return p.script.Call(ctx, "screenshot", node.Args{"tab": p.tab, "path": path}, nil)
}

// Errors has the page's uncaught exceptions and console errors, failed requests among them.
func (p *Page) Errors(ctx context.Context) (messages []string, err error) {
	err = p.script.Call(ctx, "errors", node.Args{"tab": p.tab}, &messages)
	return messages, err
}
