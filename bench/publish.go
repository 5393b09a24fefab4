package main

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

	"culvert/test/harness"
)

// publish writes a group's table into the page, and its chart beside that.
func publish(t *testing.T, g group, results []result) {
	file := harness.Path("docs", "performance.md")
	page, err := os.ReadFile(file)
	harness.Check(t, err)
	var svg strings.Builder
	harness.Check(t, chart.Execute(&svg, layOut(results)))
	harness.Check(t, os.WriteFile(harness.Path("docs", "charts", g.name+".svg"), []byte(svg.String()), 0o644))
	body := fmt.Sprintf("![The first figure of each row in the table below](charts/%s.svg)\n\n%s", g.name, figures(results))
	text, err := fill(string(page), g.name, body)
	harness.Check(t, err)
	text, err = fill(text, "machine", machine(t))
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(file, []byte(text), 0o644))
}

// fill replaces what stands between the two markers of that name.
func fill(page, name, body string) (string, error) {
	begin, end := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->"
	before, rest, _ := strings.Cut(page, begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		return "", fmt.Errorf("the page lacks %q followed by %q", begin, end)
	}
	return before + begin + "\n" + body + "\n" + end + after, nil
}

func machine(t *testing.T) string {
	fs, err := procfs.NewDefaultFS()
	harness.Check(t, err)
	cpus, err := fs.CPUInfo()
	harness.Check(t, err)
	memory, err := fs.Meminfo()
	harness.Check(t, err)
	congestion, err := fs.SysctlStrings("net.ipv4.tcp_congestion_control")
	harness.Check(t, err)
	version := func(program, flag string) string {
		return regexp.MustCompile(`\d+(\.\d+)+`).FindString(harness.Run(t, exec.Command(program, flag)))
	}
	return fmt.Sprintf("Measured on %d cores (%s, %s) with %.0f GiB of memory, Linux %s with TCP's `%s`, %s, HAProxy %s and Java %s.\n",
		runtime.NumCPU(), cpus[0].ModelName, runtime.GOARCH, float64(*memory.MemTotalBytes)/giB, version("uname", "-r"), congestion[0],
		strings.Replace(runtime.Version(), "go", "Go ", 1), version("haproxy", "-v"), version("java", "--version"))
}
