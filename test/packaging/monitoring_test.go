package packaging

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"go.yaml.in/yaml/v3"

	"culvert/internal/certtest"
	"culvert/test/harness"
)

var (
	rulesFile     = filepath.Join(chart, "monitoring", "alerts.yaml")
	dashboardFile = filepath.Join(chart, "monitoring", "dashboard.json")
)

const ruleTestsFile = "testdata/alerts_test.yaml"

type rule struct{ Alert, Expr string }

func rules(t *testing.T) []rule {
	t.Helper()
	var file struct{ Groups []struct{ Rules []rule } }
	harness.Check(t, yaml.Unmarshal(read(t, rulesFile), &file))
	return file.Groups[0].Rules
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	harness.Run(t, exec.Command("promtool", "test", "rules", ruleTestsFile))
	for _, r := range rules(t) {
		if !strings.Contains(string(read(t, ruleTestsFile)), "alertname: "+r.Alert+"\n") {
			t.Errorf("%s has no test", r.Alert)
		}
	}
}

// prometheus is the address of a server that scrapes a busy Culvert.
type prometheus string

// startScraped also returns a function that makes a good request and a failing one.
func startScraped(t *testing.T) (server prometheus, traffic func()) {
	t.Helper()
	brokers, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "orders"), kfake.EnableSASL(), kfake.Superuser("PLAIN", "shop", "secret"))
	harness.Check(t, err)
	t.Cleanup(brokers.Close)
	admin, address, dir := harness.FreeAddr(t), harness.FreeAddr(t), t.TempDir()
	harness.StartCulvertAt(t, address, "run", write(t, filepath.Join(dir, "culvert.yaml"), fmt.Appendf(nil,
		"{admin: %q, access-log: access.log, kafka: [{brokers: %q, listen: %q, metric-labels: [principal, client-id], rules: api=DeleteTopics deny},"+
			"{brokers: %[2]q, listen: %[4]q, tls-cert: %[5]q}]}",
		admin, brokers.ListenAddrs()[0], address, harness.FreeAddr(t), certtest.NewCA(t).BothFile)))

	web := harness.FreeAddr(t)
	config := fmt.Appendf(nil, "scrape_configs: [{job_name: culvert, scrape_interval: 250ms, static_configs: [{targets: [%q]}]}]", admin)
	harness.Start(t, exec.Command("prometheus", "--config.file", write(t, filepath.Join(dir, "prometheus.yaml"), config),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", web)).AwaitListening(t, web)

	client := harness.Client(t, address, kgo.SASL(plain.Auth{User: "shop", Pass: "secret"}.AsMechanism()))
	return prometheus(web), func() {
		harness.Check(t, client.ProduceSync(harness.Context(t), &kgo.Record{Topic: "orders"}).FirstErr())
		stranger := kmsg.NewPtrHeartbeatRequest()
		stranger.Group, stranger.MemberID = "group", "nobody"
		_, err := stranger.RequestWith(harness.Context(t), client)
		harness.Check(t, err)
	}
}

// labels returns the sorted label names of a query's first series, and fails if there is none.
func (p prometheus) labels(query string) ([]string, error) {
	response, err := http.PostForm("http://"+string(p)+"/api/v1/query", url.Values{"query": {query}})
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct {
			Result []struct{ Metric map[string]string }
		}
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || len(answer.Data.Result) == 0 {
		return nil, fmt.Errorf("no series, with status %d %s", response.StatusCode, answer.Error)
	}
	delete(answer.Data.Result[0].Metric, "__name__")
	return slices.Sorted(maps.Keys(answer.Data.Result[0].Metric)), nil
}

func captures(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestRulesAndDashboardUseMetricsThatCulvertHas(t *testing.T) {
	server, traffic := startScraped(t)
	variables := strings.NewReplacer("$job", ".+", "$listener", ".+", "$__rate_interval", "1m")
	labelsOf := func(query string) (labels []string) {
		harness.Eventually(t, query, func() (err error) {
			traffic()
			labels, err = server.labels(variables.Replace(query))
			return err
		})
		return labels
	}

	for _, r := range rules(t) {
		for _, selector := range captures(`(culvert_\w+(\{[^}]*\})?)`, r.Expr) {
			labelsOf(selector)
		}
	}
	// The rules' tests prove something only if their series have the real labels.
	for _, series := range captures(`series: '(.*)'`, string(read(t, ruleTestsFile))) {
		name, _, _ := strings.Cut(series, "{")
		if got, want := slices.Sorted(slices.Values(captures(`(\w+)="`, series))), labelsOf(name); !slices.Equal(got, want) {
			t.Errorf("%s really has the labels %v", series, want)
		}
	}

	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	harness.Check(t, json.Unmarshal(read(t, dashboardFile), &dashboard))
	wantLabels := func(query string, labels []string) {
		got := labelsOf(query)
		if slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(got, label) }) {
			t.Errorf("%s has the labels %v, and needs %v", query, got, labels)
		}
	}
	for _, variable := range dashboard.Templating.List {
		for _, query := range captures(`label_values\((.*), \w+\)`, variable.Query) {
			wantLabels(query, captures(`(\w+)\)$`, variable.Query))
		}
	}
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			wantLabels(target.Expr, captures(`\{\{(\w+)\}\}`, target.LegendFormat))
		}
	}
	if len(dashboard.Panels) == 0 {
		t.Error("the dashboard has no panel")
	}
}
