package harness

import (
	"net/http"
	"slices"
	"testing"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// Counter asks a Culvert's admin port for a counter, and adds up the series
// that have these labels, each given as NAME=VALUE.
func Counter(t testing.TB, admin, name string, labels ...string) (total int) {
	t.Helper()
	response, err := http.Get("http://" + admin + "/metrics")
	Check(t, err)
	defer response.Body.Close()
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families, err := parser.TextToMetricFamilies(response.Body)
	Check(t, err)
	for _, series := range families[name].GetMetric() {
		matches := 0
		for _, label := range series.GetLabel() {
			if slices.Contains(labels, label.GetName()+"="+label.GetValue()) {
				matches++
			}
		}
		if matches == len(labels) {
			total += int(series.GetCounter().GetValue())
		}
	}
	return total
}
