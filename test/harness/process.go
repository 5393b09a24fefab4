package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Process is a program that runs beside a test and is killed when the test
// ends. A test that fails shows the end of its output.
type Process struct {
	cmd    *exec.Cmd
	output lockedBuffer
	done   chan struct{}
}

// Start starts cmd and collects whichever of its standard output and standard
// error the caller has not redirected.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.output
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.output
	}
	cmd.WaitDelay = 5 * time.Second
	dieWithParent(cmd)
	Check(t, cmd.Start())
	go func() {
		_ = cmd.Wait() // The exit status is read from ProcessState.
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			t.Logf("output of %s:\n%s", p, tail(p.Output()))
		}
	})
	return p
}

// Run runs cmd to its end and returns its standard output. The test fails
// unless it exits with status 0 within Patience.
func Run(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stdout bytes.Buffer
	cmd.Stdout = &stdout
	p := Start(t, cmd)
	if status := p.Wait(t); status != 0 {
		t.Fatalf("%s exited with status %d:\n%s", cmd, status, tail(stdout.String()))
	}
	return stdout.String()
}

func (p *Process) String() string {
	return fmt.Sprintf("%s (pid %d)", filepath.Base(p.cmd.Path), p.Pid())
}

// Pid is the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Output is what the process has printed so far.
func (p *Process) Output() string { return p.output.String() }

// Done is closed once the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Signal sends a signal to the process.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	Check(t, p.cmd.Process.Signal(signal))
}

// Kill ends the process, if it still runs, and waits until it is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Wait waits for the process to end and returns its exit status.
func (p *Process) Wait(t testing.TB) int {
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(Patience):
		t.Fatalf("%s still runs after %v", p, Patience)
	}
	return p.cmd.ProcessState.ExitCode()
}

// Await is Eventually, but fails at once if the process ends first.
func (p *Process) Await(t testing.TB, what string, check func() error) {
	t.Helper()
	Eventually(t, what, func() error {
		select {
		case <-p.done:
			if err := check(); err != nil {
				t.Fatalf("%s ended before %s: %v", p, what, err)
			}
			return nil
		default:
			return check()
		}
	})
}

// AwaitOutput waits until the process has printed text.
func (p *Process) AwaitOutput(t testing.TB, text string) {
	t.Helper()
	p.Await(t, fmt.Sprintf("the output %q", text), func() error {
		if !strings.Contains(p.Output(), text) {
			return errors.New("not printed")
		}
		return nil
	})
}

// AwaitListening waits until addr accepts connections.
func (p *Process) AwaitListening(t testing.TB, addr string) {
	t.Helper()
	p.Await(t, "a listener on "+addr, func() error {
		conn, err := new(net.Dialer).DialContext(context.Background(), "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func tail(text string) string {
	const limit = 8 << 10
	return text[max(0, len(text)-limit):]
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
