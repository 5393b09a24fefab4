package main

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"culvert/test/harness"
)

// endless is more records than any trial gets through.
const endless = 1 << 30

// A perfTool is a run of one of Kafka's performance tools.
type perfTool struct {
	version, class string
	args           []string
	// records is how many it is asked for, and recordBytes the size of each.
	records, recordBytes int
	// report finds a number of records in a line of progress, which is the
	// total so far if cumulative is set.
	report     *regexp.Regexp
	cumulative bool
}

func javaProducer(t *testing.T, topic string, recordBytes int, properties ...string) perfTool {
	// Without a file the tool spends most of its time making random values.
	file := filepath.Join(t.TempDir(), "payload")
	harness.Check(t, os.WriteFile(file, bytes.Repeat([]byte("x"), recordBytes), 0o600))
	args := []string{"--topic", topic, "--num-records", strconv.Itoa(endless), "--throughput", "-1", "--payload-file", file}
	for _, property := range properties {
		args = append(args, "--command-property", property)
	}
	return perfTool{
		version: harness.Kafka4, class: "ProducerPerformance", args: args,
		records: endless, recordBytes: recordBytes, report: regexp.MustCompile(`^(\d+) records sent`),
	}
}

func javaConsumer(t *testing.T, version, topic string, records, recordBytes int) perfTool {
	return perfTool{
		version: version, class: "ConsumerPerformance",
		args: []string{
			"--topic", topic, "--group", harness.Name(t), "--messages", strconv.Itoa(records), "--show-detailed-stats",
			"--timeout", strconv.FormatInt(harness.Patience.Milliseconds(), 10), // By default it gives up after 10 s.
		},
		records: records, recordBytes: recordBytes,
		report: regexp.MustCompile(`^\d{4}-[^,]+(?:, [^,]+){3}, (\d+),`), cumulative: true,
	}
}

// measure runs the tool and takes the window between two of its reports. The
// compiler has until the first, which comes after 1.5 times the usual duration
// or a third of the records. The second comes twice the usual duration later, or
// is the last.
func (p perfTool) measure(t *testing.T, e entrance) sample {
	cmd := exec.Command("java", slices.Concat([]string{
		"-Xms512m", "-Xmx512m", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", harness.KafkaJars(t, p.version), "org.apache.kafka.tools." + p.class,
		"--bootstrap-server", e.bootstrap, "--reporting-interval", "100",
	}, p.args)...)
	output, input := io.Pipe()
	defer output.Close()
	cmd.Stdout = input
	process := harness.Start(t, cmd)
	go func() {
		select {
		case <-process.Done():
		case <-time.After(harness.Patience + 4*options.duration):
		}
		input.Close()
	}()

	var first time.Time
	var from, last reading
	records, profiled := 0, func() {}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		match := p.report.FindStringSubmatch(lines.Text())
		if match == nil {
			t.Log(lines.Text()) // Shown only if the trial fails.
			continue
		}
		n, err := strconv.Atoi(match[1])
		harness.Check(t, err)
		if p.cumulative {
			records = 0
		}
		records += n
		last = e.proxy.read(t, int64(records*p.recordBytes))
		if first.IsZero() {
			first = last.at
		}
		if from.at.IsZero() {
			if last.at.Sub(first) >= 3*options.duration/2 || records >= p.records/3 {
				from = last
				profiled = e.proxy.profile(t, 2*options.duration)
			}
		} else if last.at.Sub(from.at) >= 2*options.duration {
			break
		}
	}
	profiled()
	if from.at.IsZero() || last.done == from.done {
		t.Fatalf("%s stopped after %d records", p.class, records)
	}
	return last.since(from).bytes()
}
