// Package config declares Culvert's settings and validates them.
//
// A setting is one struct field with kong tags. Its flag, its CULVERT_*
// variable, its key in a YAML file and its row in the reference all follow from
// that field:
//
//	ReadOnly bool `help:"Refuse writes."` // --read-only, CULVERT_READ_ONLY, read-only:
//
// The package reads the files that settings name, and opens no connection.
package config

import (
	"fmt"
	"time"
)

// Config is all that one process runs.
type Config struct {
	Process   Process
	Listeners []Endpoint
	// Ignored names the variables that are set for a listener's settings, which
	// in a file come from the file alone.
	Ignored []string
}

// VariablePrefix begins the name of each setting's environment variable.
const VariablePrefix = "CULVERT"

// Endpoint is the settings of one listener and the cluster behind it.
type Endpoint interface {
	// Protocol is the name of the command, and of the section in a file.
	Protocol() string
	// Common is the part that every protocol has.
	Common() *Listener
	// Check completes the settings and validates them. It reads into them any
	// file whose change a reload should notice.
	Check() error
	// Seeds are the brokers that the settings name, as host:port.
	Seeds() []string
	// Reach is the part that says how brokers are dialled.
	Reach() *Dialing

	// lasting returns the settings without those that a reload can change under
	// connected clients.
	lasting() any
}

// protocols makes empty settings for each section of a file.
var protocols = map[string]func() Endpoint{
	"kafka":  func() Endpoint { return new(Kafka) },
	"pulsar": func() Endpoint { return new(Pulsar) },
}

// minMemory leaves room for a few ordinary requests and responses at once.
const minMemory = 16 << 20

// Process holds the settings that all listeners share.
type Process struct {
	Admin        ListenAddress `placeholder:"HOST:PORT" help:"Serve the status page, metrics and health checks here. Off unless given."`
	AdminPprof   bool          `help:"Also serve Go's profiler on the admin port."`
	AccessLog    Path          `placeholder:"FILE" help:"Append a line of JSON for each request to this file. Off unless given."`
	Memory       Size          `default:"256MiB" help:"Budget for requests and responses in transit. When it runs short, the clients that hold most slow down."`
	DrainTimeout time.Duration `default:"20s" help:"How long clients may take to leave at shutdown, or after a reload that changes their listener."`
	LogLevel     string        `default:"info" enum:"debug,info,warn,error" help:"One of debug, info, warn and error. debug adds a line per request."`
	LogFormat    string        `default:"text" enum:"text,json" help:"text or json. Logs go to standard error."`
}

// Check validates the settings.
func (p *Process) Check() error {
	switch {
	case p.AdminPprof && p.Admin == "":
		return problem("admin-pprof", "the profiler is served on the admin port; add --admin")
	case p.Memory < minMemory:
		return problem("memory", "%s is too little; give at least %s", p.Memory, Size(minMemory))
	}
	return nil
}

// settingError blames one setting, so that a file's reader can find its line.
type settingError struct {
	setting string
	err     error
}

func problem(setting, format string, args ...any) error {
	return &settingError{setting, fmt.Errorf(format, args...)}
}

func (e *settingError) Error() string { return "--" + e.setting + ": " + e.err.Error() }
func (e *settingError) Unwrap() error { return e.err }
