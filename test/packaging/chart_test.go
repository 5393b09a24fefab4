// Package packaging checks the Helm chart, the alert rules and the dashboard.
// It needs helm, prometheus and promtool on PATH, and no cluster.
package packaging

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"culvert/internal/certtest"
	"culvert/test/harness"
)

var chart = harness.Path("packaging", "helm", "culvert")

const oneListener = "--set=kafka[0].brokers=kafka-1:9092"

func helm(verb string, args ...string) *exec.Cmd {
	return exec.Command("helm", slices.Concat([]string{verb, chart, "--kube-version=1.30.0", "--namespace=data"}, args)...)
}

// objects holds what the chart renders, by kind and name.
type objects map[string]any

func render(t *testing.T, args ...string) objects {
	t.Helper()
	harness.Run(t, helm("lint", append(args, "--strict")...))
	all := objects{}
	for decoder := yaml.NewDecoder(strings.NewReader(harness.Run(t, helm("template", append(args, "--name-template=culvert")...)))); ; {
		var object any
		err := decoder.Decode(&object)
		if errors.Is(err, io.EOF) {
			return all
		}
		harness.Check(t, err)
		all[fmt.Sprint(dig(object, "kind"), " ", dig(object, "metadata", "name"))] = object
	}
}

// dig follows map keys and list indexes, and returns nil where one is missing.
func dig(value any, path ...any) any {
	for _, step := range path {
		if fields, ok := value.(map[string]any); ok {
			value = fields[fmt.Sprint(step)]
		} else if items, ok := value.([]any); ok && step.(int) < len(items) {
			value = items[step.(int)]
		} else {
			return nil
		}
	}
	return value
}

func read(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	harness.Check(t, err)
	return content
}

func write(t *testing.T, path string, content []byte) string {
	t.Helper()
	harness.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
	harness.Check(t, os.WriteFile(path, content, 0o600))
	return path
}

// mount lays the pod's volumes out under a directory, and returns the file that its arguments name.
func (o objects) mount(t *testing.T) string {
	t.Helper()
	pod, root := dig(o["Deployment culvert"], "spec", "template", "spec"), t.TempDir()
	secrets := map[any]map[string][]byte{
		"tls":   {"both.pem": read(t, certtest.NewCA(t).BothFile)},
		"login": {"password": []byte("s3cret\n")},
	}
	for i, volume := range dig(pod, "volumes").([]any) {
		mount := dig(pod, "containers", 0, "volumeMounts", i)
		path := filepath.Join(root, dig(mount, "mountPath").(string))
		if dig(mount, "name") != dig(volume, "name") {
			t.Fatalf("%v does not mount %v", mount, volume)
		}
		if name := dig(volume, "configMap", "name"); name != nil {
			write(t, path, []byte(dig(o[fmt.Sprint("ConfigMap ", name)], "data", dig(mount, "subPath")).(string)))
		}
		for key, content := range secrets[dig(volume, "secret", "secretName")] {
			write(t, filepath.Join(path, key), content)
		}
	}
	return filepath.Join(root, dig(pod, "containers", 0, "args", 1).(string))
}

func TestChartGivesCulvertAFileThatItAccepts(t *testing.T) {
	least, full := render(t, oneListener), render(t, "--values=testdata/values.yaml")
	for _, test := range []struct {
		objects
		lines []string
	}{
		{least, []string{"advertise: culvert.data.svc.cluster.local:9092", "listen: 0.0.0.0:9092", "admin: 0.0.0.0:9644", "drain-timeout: 20s"}},
		{full, []string{"advertise: kafka.example.com:9093", "listen: 0.0.0.0:6650", "max-connections: 1000000", "drain-timeout: 60s"}},
	} {
		file := test.mount(t)
		harness.Run(t, exec.Command(harness.Binary(t), "check", file))
		for _, line := range test.lines {
			if text := string(read(t, file)); !strings.Contains(text, line+"\n") {
				t.Errorf("no %q in\n%s", line, text)
			}
		}
	}
	if len(least) != 4 || len(full) != 7 {
		t.Errorf("%d and %d objects", len(least), len(full))
	}

	pod := dig(full["Deployment culvert"], "spec", "template")
	container := dig(pod, "spec", "containers", 0)
	for want, got := range map[string]any{
		"75":                       dig(pod, "spec", "terminationGracePeriodSeconds"),
		"10":                       dig(container, "lifecycle", "preStop", "sleep", "seconds"),
		"example.com/culvert:1.10": dig(container, "image"),
		"map[pool:edge]":           dig(pod, "spec", "nodeSelector"),
		"25%":                      dig(full["PodDisruptionBudget culvert"], "spec", "maxUnavailable"),
		"prometheus":               dig(full["PodMonitor culvert"], "metadata", "labels", "release"),
		"CulvertDown":              dig(full["PrometheusRule culvert"], "spec", "groups", 0, "rules", 0, "alert"),

		"[map[containerPort:9644 name:admin] map[containerPort:9093 name:kafka-9093] map[containerPort:6650 name:pulsar-6650]]": dig(container, "ports"),
		"[map[name:kafka-9093 port:9093 targetPort:kafka-9093] map[name:pulsar-6650 port:6650 targetPort:pulsar-6650]]":         dig(full["Service culvert"], "spec", "ports"),
	} {
		if fmt.Sprint(got) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
	if dig(full["ConfigMap culvert-dashboard"], "data", "culvert.json") != string(read(t, dashboardFile)) {
		t.Error("the dashboard changed on its way into the ConfigMap")
	}
}

func TestThePortOfEachBrokerIsInTheService(t *testing.T) {
	all := render(t, oneListener, "--set=kafka[0].port-per-broker=9100-9102", "--set=kafka[0].dial-proxy=socks5://jump:1080")
	harness.Run(t, exec.Command(harness.Binary(t), "check", all.mount(t)))
	targets := map[any]any{}
	for _, port := range dig(all["Deployment culvert"], "spec", "template", "spec", "containers", 0, "ports").([]any) {
		targets[dig(port, "name")] = dig(port, "containerPort")
	}
	var routes []string
	for _, port := range dig(all["Service culvert"], "spec", "ports").([]any) {
		routes = append(routes, fmt.Sprint(dig(port, "port"), ">", targets[dig(port, "targetPort")]))
	}
	if got := strings.Join(routes, " "); got != "9092>9092 9100>9100 9101>9101 9102>9102" {
		t.Error(got)
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	for values, want := range map[string]string{
		"kafka=null":                     "name a listener",
		"replica=2":                      "replica",
		"kafka[1].brokers=b:1":           "port 9092 is used twice",
		"kafka[0].listen=:1":             `in place of "listen"`,
		"kafka[0].sasl-password=hunter2": "would stand in a ConfigMap",
		"kafka[0].dial-proxy=socks5://me:hunter2@jump:1080": "would stand in a ConfigMap",
		"kafka[0].port-per-broker=9640-9649":                "port 9644 is used twice",
		"pulsar[0].brokers=pulsar://p:6650":                 "needs allow-brokers",
		"service.type=LoadBalancer":                         `in "advertise"`,
	} {
		output, err := helm("template", oneListener, "--set", values).CombinedOutput()
		if err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%s: want %q, got %v: %.400s", values, want, err, output)
		}
	}
}
