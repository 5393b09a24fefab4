// Package accesslog writes a line of JSON for each request. Clients only add to
// a buffer, and one goroutine writes it, so the disk never holds a client up.
//
//	file, err := accesslog.Open(path, log)
//	defer file.Close()
//	listener.SetAccessLog(file.For("orders", nil))
package accesslog

import (
	"bytes"
	"cmp"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// maxPendingBytes of lines wait while as many are being written. More are dropped.
	maxPendingBytes = 4 << 20
	// flushEvery is how long a line waits for others, unless flushBytes are waiting.
	flushEvery = 200 * time.Millisecond
	flushBytes = 256 << 10
	// closeWait is how long a stuck disk may delay the end of the process.
	closeWait = 2 * time.Second
	// reopenPatience is how long lines go on to a rotated file whose successor cannot be opened.
	reopenPatience = 5 * time.Second
)

// File is an open access log.
type File struct {
	log              *slog.Logger
	written, dropped atomic.Uint64
	hurry            chan struct{}
	closing, closed  chan struct{}

	mu      sync.Mutex // It guards pending.
	pending []byte

	// These belong to the goroutine that writes.
	out     io.WriteCloser
	spare   []byte
	torn    bool   // The latest write ended within a line.
	failure error  // A write has ended in this since the log was last told.
	told    uint64 // The log has been told of so many dropped lines.
}

// Open appends to the file at path, and creates it if need be.
func Open(path string, log *slog.Logger) (*File, error) {
	out := &follower{path: path}
	err := out.reopen()
	if err != nil {
		return nil, err
	}
	return start(out, log), nil
}

func start(out io.WriteCloser, log *slog.Logger) *File {
	f := &File{out: out, log: log, hurry: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	go f.run()
	return f
}

// Counts returns the lines that were written, and those that were dropped.
func (f *File) Counts() (written, dropped uint64) { return f.written.Load(), f.dropped.Load() }

// Close writes the last lines. It gives up on a disk that is stuck.
func (f *File) Close() {
	close(f.closing)
	select {
	case <-f.closed:
	case <-time.After(closeWait):
		f.log.Warn("the access log's last lines could not be written in time")
	}
}

func (f *File) add(line []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.pending)+len(line) >= maxPendingBytes {
		f.dropped.Add(1)
		return
	}
	f.pending = append(append(f.pending, line...), '\n')
	if len(f.pending) >= flushBytes {
		select {
		case f.hurry <- struct{}{}:
		default:
		}
	}
}

func (f *File) run() {
	defer close(f.closed)
	defer f.out.Close()
	defer f.reportDrops()
	flushes, reports := time.Tick(flushEvery), time.Tick(10*time.Second)
	for {
		select {
		case <-flushes:
		case <-f.hurry:
		case <-reports:
			f.reportDrops()
		case <-f.closing:
			f.flush()
			return
		}
		f.flush()
	}
}

func (f *File) flush() {
	f.mu.Lock()
	lines := f.pending
	f.pending, f.spare = f.spare[:0], lines
	f.mu.Unlock()
	if len(lines) == 0 {
		return
	}
	n, err := f.write(lines)
	f.failure = cmp.Or(err, f.failure)
	f.written.Add(uint64(bytes.Count(lines[:n], newline)))
	f.dropped.Add(uint64(bytes.Count(lines[n:], newline)))
}

var newline = []byte{'\n'}

// write first ends a line that a full disk has cut short, so that it spoils no other.
func (f *File) write(lines []byte) (int, error) {
	if f.torn {
		_, err := f.out.Write(newline)
		if err != nil {
			return 0, err
		}
	}
	n, err := f.out.Write(lines)
	f.torn = n > 0 && lines[n-1] != '\n'
	return n, err
}

func (f *File) reportDrops() {
	dropped := f.dropped.Load()
	if dropped == f.told {
		return
	}
	cause := "it was not written as fast as requests came"
	if f.failure != nil {
		cause = f.failure.Error()
	}
	f.log.Warn("dropped lines of the access log", "lines", dropped-f.told, "cause", cause)
	f.told, f.failure = dropped, nil
}

// follower writes to whichever file has its path, so a rotation needs no signal.
type follower struct {
	path   string
	file   *os.File
	opened os.FileInfo
	// strayed is when the path was first found to name no file that can be opened. It is zero while it does.
	strayed time.Time
}

func (f *follower) Write(lines []byte) (int, error) {
	current, err := os.Stat(f.path)
	if err != nil || !os.SameFile(current, f.opened) {
		err = f.reopen()
	}
	// During a rotation the lines are better in the old file than lost. But that one
	// is soon compressed or deleted, and to go on would lose them uncounted.
	switch {
	case err == nil:
		f.strayed = time.Time{}
	case f.strayed.IsZero():
		f.strayed = time.Now()
	case time.Since(f.strayed) >= reopenPatience:
		return 0, err
	}
	return f.file.Write(lines)
}

func (f *follower) reopen() error {
	// Without O_NONBLOCK, a named pipe that nobody reads would hang here.
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|syscall.O_NONBLOCK, 0o640)
	if err != nil {
		return err
	}
	opened, err := file.Stat()
	if err != nil {
		_ = file.Close()
		return err
	}
	_ = f.file.Close() // A nil file only returns an error.
	f.file, f.opened = file, opened
	return nil
}

func (f *follower) Close() error { return f.file.Close() }
