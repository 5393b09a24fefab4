package statuspage

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"culvert/test/harness"
)

var screenshots = flag.String("screenshots", "", "save a picture of each view in this `directory`")

// tab is a page in a headless Chromium of its own.
type tab struct {
	t   *testing.T
	ctx context.Context
}

// open loads url. From then on an exception in the page, or a breach of its
// content security policy, fails the test.
func open(t *testing.T, url string) *tab {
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
	page := &tab{t, ctx}
	page.view(1280, "light")
	page.visit(url)
	return page
}

func (page *tab) visit(url string) {
	page.t.Helper()
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.Navigate(url)))
}

// press sends keys to the first element that matches selector.
func (page *tab) press(selector, keys string) {
	page.t.Helper()
	page.await(fmt.Sprintf(`(document.querySelector(%q)?.focus(), document.activeElement.matches(%[1]q))`, selector))
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.KeyEvent(keys)))
}

func evaluate[T any](page *tab, expression string) T {
	page.t.Helper()
	value, err := chromedp.Run(page.ctx, chromedp.Evaluate[T](expression))
	harness.Check(page.t, err)
	return value
}

// text is the visible text of all elements that match selector.
func (page *tab) text(selector string) string {
	page.t.Helper()
	return evaluate[string](page, fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText ?? e.textContent).join("\n")`, selector))
}

// shows waits until the elements that match selector show all of texts.
func (page *tab) shows(selector string, texts ...string) {
	page.t.Helper()
	harness.Eventually(page.t, selector, func() error {
		got := page.text(selector)
		for _, text := range texts {
			if !strings.Contains(got, text) {
				return fmt.Errorf("no %q in %q", text, got)
			}
		}
		return nil
	})
}

// showsOnly waits until the elements that match selector are exactly texts.
func (page *tab) showsOnly(selector string, texts ...string) {
	page.t.Helper()
	harness.Eventually(page.t, selector, func() error {
		if got := page.text(selector); got != strings.Join(texts, "\n") {
			return fmt.Errorf("%q, not %q, under\n%s", got, texts, page.text("#verdict, .clients"))
		}
		return nil
	})
}

func (page *tab) await(condition string) {
	page.t.Helper()
	harness.Eventually(page.t, condition, func() error {
		if !evaluate[bool](page, condition) {
			return errors.New("false")
		}
		return nil
	})
}

// view sets the window's width and the colour scheme that the reader prefers.
func (page *tab) view(width int64, scheme string) {
	page.t.Helper()
	harness.Check(page.t, chromedp.Do(page.ctx, chromedp.EmulateViewport(width, 600)))
	_, err := chromedp.Call(page.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	harness.Check(page.t, err)
}

func (page *tab) screenshot(name string) {
	page.t.Helper()
	if *screenshots == "" {
		return
	}
	png, err := chromedp.Run(page.ctx, chromedp.FullScreenshot(100))
	harness.Check(page.t, err)
	harness.Check(page.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), png, 0o600))
}
