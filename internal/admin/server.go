// Package admin serves what package observe gathers: Prometheus metrics, health
// checks, JSON status and a live status page. It changes nothing, and asks for
// no login.
//
//	server := admin.New(admin.Options{})
//	server.SetListeners(orders, payments)
//	err := server.Serve(ctx, listener)
package admin

import (
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"culvert/internal/observe"
)

//go:embed page
var page embed.FS

// Options configure a Server. The zero value works.
type Options struct {
	// Version is the program's version.
	Version string
	// Profiling serves Go's profiles under /debug/pprof/.
	Profiling bool
	// Metrics are served beside those of the listeners. It may be nil.
	Metrics prometheus.Collector
	// Log receives the errors of the HTTP server. Nil discards them.
	Log *slog.Logger
}

// Server is the admin port.
type Server struct {
	options  Options
	started  time.Time
	draining atomic.Bool

	mu      sync.Mutex
	watched []*watch // replaced, never edited
}

// New returns a Server with no listeners, which is not ready.
func New(options Options) *Server {
	options.Version = cmp.Or(options.Version, "unknown")
	options.Log = observe.NewLimitedLog(options.Log)
	return &Server{options: options, started: time.Now()}
}

// SetListeners replaces the set of listeners. Those that stay keep their plots.
func (s *Server) SetListeners(listeners ...*observe.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := make([]*watch, len(listeners))
	for i, listener := range listeners {
		if old := slices.IndexFunc(s.watched, func(w *watch) bool { return w.Listener == listener }); old >= 0 {
			next[i] = s.watched[old]
		} else {
			next[i] = newWatch(listener)
		}
	}
	s.watched = next
}

func (s *Server) listeners() []*watch {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watched
}

// Drain makes /readyz fail from now on. All else is served as before.
func (s *Server) Drain() { s.draining.Store(true) }

// Serve answers on listener until ctx ends, then closes it and returns nil.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := &http.Server{
		Handler:        s.routes(),
		ReadTimeout:    10 * time.Second,
		WriteTimeout:   30 * time.Second,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ErrorLog:       slog.NewLogLogger(s.options.Log.Handler(), slog.LevelWarn),
	}
	var sampler sync.WaitGroup
	defer sampler.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	sampler.Go(func() {
		s.sample(ctx)
		_ = server.Close()
	})
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("admin port: %w", err)
	}
	return nil
}

func (s *Server) sample(ctx context.Context) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			for _, w := range s.listeners() {
				w.sample()
			}
		}
	}
}

func (s *Server) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.metrics())
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { say(w, http.StatusOK, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if reason := s.notReady(); reason != "" {
			say(w, http.StatusServiceUnavailable, reason)
			return
		}
		say(w, http.StatusOK, "ready")
	})
	mux.HandleFunc("GET /status.json", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(s.status(r.URL.Query().Get("client"))) // Fails only when the reader has left.
	})
	mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, page, "page/status.html") })
	mux.HandleFunc("GET /{file}", func(w http.ResponseWriter, r *http.Request) {
		http.ServeFileFS(w, r, page, "page/"+r.PathValue("file"))
	})
	if s.options.Profiling {
		// No pprof.Cmdline: a flag may hold a password.
		mux.HandleFunc("GET /debug/pprof/", pprof.Index)
		mux.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; base-uri 'none'; form-action 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		mux.ServeHTTP(w, r)
	})
}

// notReady says why this instance should get no new clients, or returns "".
func (s *Server) notReady() string {
	if s.draining.Load() {
		return "draining"
	}
	listeners := s.listeners()
	if len(listeners) == 0 {
		return "no listener has started"
	}
	for _, w := range listeners {
		if state := w.State(); !state.Ready {
			return strings.ToLower(outage(state.Brokers).What) + " for listener " + w.Info().Name
		} else if state.Obstacle != "" {
			return "clients cannot log in through listener " + w.Info().Name + ": " + state.Obstacle
		}
	}
	return ""
}

func say(w http.ResponseWriter, code int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.WriteHeader(code)
	_, _ = fmt.Fprintln(w, text)
}
