package doctor

import (
	"slices"
	"strings"
)

// FileReport is the result for all listeners of a config file.
type FileReport struct {
	// Health is the worst of the listeners'.
	Health    Health   `json:"health"`
	Listeners []Report `json:"listeners"`
}

// Combine joins the reports on the listeners of one file.
func Combine(reports []Report) FileReport {
	file := FileReport{Health: Healthy, Listeners: reports}
	for _, health := range []Health{Degraded, Unusable} {
		if slices.ContainsFunc(reports, func(r Report) bool { return r.Health == health }) {
			file.Health = health
		}
	}
	return file
}

// String gives each listener's report under its name.
func (f FileReport) String() string {
	var out strings.Builder
	for i, report := range f.Listeners {
		if i > 0 {
			line(&out, "")
		}
		line(&out, "Listener %s (%s)", report.Listener, report.Protocol)
		line(&out, "")
		out.WriteString(report.String())
	}
	if f.Health != Healthy {
		line(&out, "")
		line(&out, "In the file, a listener's flag is a key: --broker-tls is `broker-tls: true`, and --dial-map A=B is `dial-map: A=B`.")
	}
	return out.String()
}
