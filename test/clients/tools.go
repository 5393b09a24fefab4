package clients

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"culvert/test/harness"
)

// Tools runs the command-line tools of a cluster's release in one JVM, which
// saves the seconds that each would take to start.
type Tools struct {
	kafka   *harness.Kafka
	classes map[string]string
	input   io.Writer
	output  *os.File
}

// StartTools starts that JVM.
func StartTools(t testing.TB, kafka *harness.Kafka) *Tools {
	t.Helper()
	exit := map[string]string{harness.Kafka3: "utils.Exit", harness.Kafka4: "utils.internals.Exit"}[kafka.Version]
	cmd := javaCommand(t, kafka.Version, "-Dorg.slf4j.simpleLogger.logFile=/dev/stderr", "Tools", "org.apache.kafka.common."+exit)
	input, err := cmd.StdinPipe()
	harness.Check(t, err)
	output, writer, err := os.Pipe()
	harness.Check(t, err)
	defer writer.Close()
	t.Cleanup(func() { _ = output.Close() })
	cmd.Stdout = writer
	harness.Start(t, cmd)
	return &Tools{kafka, map[string]string{}, input, output}
}

// Run runs a line such as "topics --list". It returns all that the tool has
// printed, and as the last line "exit STATUS". Calls must not overlap.
func (tools *Tools) Run(t testing.TB, line string) string {
	t.Helper()
	name, args, _ := strings.Cut(line, " ")
	if tools.classes[name] == "" {
		tools.classes[name] = tools.kafka.ToolClass(t, name)
	}
	_, err := fmt.Fprintln(tools.input, tools.classes[name], args)
	harness.Check(t, err)
	harness.Check(t, tools.output.SetReadDeadline(time.Now().Add(harness.Patience)))
	output, err := bufio.NewReader(tools.output).ReadString(0)
	if err != nil {
		t.Fatalf("%s: %v, after:\n%s", line, err, output)
	}
	return strings.TrimSuffix(output, "\x00")
}
