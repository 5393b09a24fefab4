// Package browser reads a page in headless Chromium. With -screenshots DIRECTORY
// it saves what it saw.
package browser

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"culvert/test/harness"
)

var screenshots = flag.String("screenshots", "", "save a picture of each view in this `directory`")

// Tab is a page in a headless Chromium of its own.
type Tab struct {
	t   *testing.T
	ctx context.Context
}

// Open loads url. From then on an exception in the page, or a breach of its
// content security policy, fails the test.
func Open(t *testing.T, url string) *Tab {
	t.Helper()
	ctx, closeBrowser := chromedp.NewExecAllocator(t.Context(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.DisableGPU, chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	if err := chromedp.Do(ctx); err != nil {
		closeTab()
		closeBrowser()
		t.Fatalf("starting Chromium, which must be on PATH: %v", err)
	}
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for message, err := range messages {
			if err == nil && (message.IsException() || message.Source == "security") {
				t.Errorf("the page reported: %s", message)
			}
		}
	}()
	t.Cleanup(func() {
		closeTab()
		closeBrowser()
		<-done
	})
	page := &Tab{t, ctx}
	page.View(1280, "light")
	page.Visit(url)
	return page
}

// Visit loads url.
func (page *Tab) Visit(url string) {
	page.t.Helper()
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.Navigate(url)))
}

// Press sends keys to the first element that matches selector.
func (page *Tab) Press(selector, keys string) {
	page.t.Helper()
	page.Await(fmt.Sprintf(`(document.querySelector(%q)?.focus(), document.activeElement.matches(%[1]q))`, selector))
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.KeyEvent(keys)))
}

// Evaluate returns the value of an expression of JavaScript.
func Evaluate[T any](page *Tab, expression string) T {
	page.t.Helper()
	value, err := chromedp.Run(page.ctx, chromedp.Evaluate[T](expression))
	harness.Check(page.t, err)
	return value
}

// Text is the visible text of all elements that match selector.
func (page *Tab) Text(selector string) string {
	page.t.Helper()
	return Evaluate[string](page, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText ?? e.textContent).join("\n")`, selector))
}

// Shows waits until the elements that match selector show all of texts.
func (page *Tab) Shows(selector string, texts ...string) {
	page.t.Helper()
	harness.Eventually(page.t, selector, func() error {
		got := page.Text(selector)
		for _, text := range texts {
			if !strings.Contains(got, text) {
				return fmt.Errorf("no %q in %q", text, got)
			}
		}
		return nil
	})
}

// ShowsOnly waits until the elements that match selector are exactly texts.
func (page *Tab) ShowsOnly(selector string, texts ...string) {
	page.t.Helper()
	harness.Eventually(page.t, selector, func() error {
		if got := page.Text(selector); got != strings.Join(texts, "\n") {
			return fmt.Errorf("%q, not %q, under\n%s", got, texts, page.Text("#verdict, .clients"))
		}
		return nil
	})
}

// Await waits until a condition in JavaScript is true.
func (page *Tab) Await(condition string) {
	page.t.Helper()
	harness.Eventually(page.t, condition, func() error {
		if !Evaluate[bool](page, condition) {
			return errors.New("false")
		}
		return nil
	})
}

// View sets the window's width and the colour scheme that the reader prefers.
func (page *Tab) View(width int64, scheme string) {
	page.t.Helper()
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.EmulateViewport(width, 600)))
	_, err := chromedp.Call(page.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	harness.Check(page.t, err)
}

// Screenshot saves a picture of the whole page, if -screenshots asks for that.
func (page *Tab) Screenshot(name string) {
	page.t.Helper()
	if *screenshots == "" {
		return
	}
	png, err := chromedp.Run(page.ctx, chromedp.FullScreenshot(100))
	harness.Check(page.t, err)
	harness.Check(page.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o600))
}

// Click clicks at a point of the window.
func (page *Tab) Click(x, y float64) {
	page.t.Helper()
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.MouseClickXY(x, y)))
}

// Rows waits until the status page lists exactly these clients, in the order of
// their names. Each row is a regular expression for "name: health".
func (page *Tab) Rows(rows ...string) {
	page.t.Helper()
	harness.Eventually(page.t, "the clients", func() error {
		got := Evaluate[[]string](page, `[...document.querySelectorAll(".clients tbody tr")].map(
			row => row.querySelector(".name").innerText + ": " + row.querySelector("[data-label=Health] .toned").innerText)`)
		if !regexp.MustCompile("^" + strings.Join(rows, "\n") + "$").MatchString(strings.Join(slices.Sorted(slices.Values(got)), "\n")) {
			return fmt.Errorf("%q, not %q, under\n%s", got, rows, page.Text("#verdict, .clients"))
		}
		return nil
	})
}
