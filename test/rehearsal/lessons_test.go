// Package rehearsal runs the lessons of docs/rehearsal.md as they stand there,
// and deny rules against real clients.
package rehearsal

import (
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"culvert/test/harness"
)

var (
	rigBlock     = regexp.MustCompile("(?s)```sh\nculvert demo (.*?)```")
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	argument     = regexp.MustCompile(`'[^']*'|[^\s\\]+`)
)

// eachLesson runs the lessons side by side. start is given the rig's flags, and returns it running.
func eachLesson(t *testing.T, start func(t *testing.T, flags []string) *harness.Culvert) {
	page, err := os.ReadFile(harness.Path("docs", "rehearsal.md"))
	harness.Check(t, err)
	var lessons []harness.Subtest
	for _, lesson := range strings.Split(string(page), "\n### ")[1:] {
		title, _, _ := strings.Cut(lesson, "\n")
		flags := argument.FindAllString(rigBlock.FindStringSubmatch(lesson)[1], -1)
		for i := range flags {
			flags[i] = strings.Trim(flags[i], "'")
		}
		rig := start(t, flags)
		lessons = append(lessons, harness.Subtest{Name: title, Run: func(t *testing.T) {
			var sessions []harness.Subtest
			for i, block := range consoleBlock.FindAllStringSubmatch(lesson, -1) {
				sessions = append(sessions, harness.Subtest{Name: strconv.Itoa(i), Run: func(t *testing.T) { replay(t, block[1], rig.Addr) }})
			}
			harness.Together(t, sessions...)
			// The client that copes must have met its fault too.
			for _, flag := range flags {
				if !strings.HasPrefix(flag, "--") {
					rig.AwaitOutput(t, `kind=rehearsed rule="`+flag+`"`)
				}
			}
		}})
	}
	if len(lessons) != 3 {
		t.Fatalf("found %d lessons", len(lessons))
	}
	harness.Together(t, lessons...)
}

// replay types a session's commands, and compares their standard output with its other lines.
func replay(t *testing.T, session, address string) {
	var script, want strings.Builder
	for line := range strings.Lines(session) {
		if command, typed := strings.CutPrefix(line, "$ "); typed {
			script.WriteString(strings.ReplaceAll(command, "127.0.0.1:9092", address))
		} else {
			want.WriteString(line)
		}
	}
	if got := harness.Run(t, exec.Command("sh", "-c", script.String())); got != want.String() {
		t.Errorf("%sprinted\n%sand the page says\n%s", &script, got, &want)
	}
}

func TestLessons(t *testing.T) {
	eachLesson(t, func(t *testing.T, flags []string) *harness.Culvert {
		return harness.StartCulvert(t, append([]string{"demo", "--admin", "127.0.0.1:0"}, flags...)...)
	})
}
