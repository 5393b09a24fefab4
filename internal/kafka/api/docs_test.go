package api_test

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/internal/kafka/api"
)

var update = flag.Bool("update", false, "rewrite the generated part of docs/kafka-apis.md")

const (
	docPath   = "../../../docs/kafka-apis.md"
	docMarker = "<!-- The rest is generated from the descriptors: make docs -->\n"
)

var routeNames = map[api.Route]string{
	api.Any: "any broker", api.Sticky: "one broker per client", api.Controller: "controller", api.Leader: "leader",
	api.Group: "group coordinator", api.Transaction: "transaction coordinator", api.Named: "the named broker, or any",
	api.Meant: "the broker that the client names", api.All: "that broker, or all", api.Proxy: "Culvert",
}

func row(d *api.Descriptor) []string {
	versions, route, down, resent, readOnly := fmt.Sprint(d.Min), routeNames[d.Route], fmt.Sprint(d.Down.Unsent), d.Repeatable.Text, "allowed"
	if d.Max > d.Min {
		versions += fmt.Sprint("-", d.Max)
	}
	if d.Physical {
		versions += ", with real ids"
	}
	if d.Split != "" {
		route += ", by " + d.Split
	}
	if d.Down.Ambiguous != d.Down.Unsent {
		down += fmt.Sprint(" / ", d.Down.Ambiguous)
	}
	if d.Route == api.Proxy {
		down, resent = "", ""
	}
	if d.ReadOnly.Code != 0 {
		readOnly = strings.TrimSuffix(fmt.Sprint(d.ReadOnly.Code, " ", d.ReadOnly.When.Text), " yes")
	}
	return []string{fmt.Sprint(d.Key), kmsg.NameForKey(d.Key), versions, route, cmp.Or(down, "-"), cmp.Or(resent, "-"), readOnly}
}

func generated() string {
	var table, notes strings.Builder
	for _, d := range api.Descriptors() {
		fmt.Fprintf(&table, "| %s |\n", strings.Join(row(d), " | "))
		if d.Note != "" {
			fmt.Fprintf(&notes, "| %s | %s |\n", kmsg.NameForKey(d.Key), d.Note)
		}
	}
	var absent []string
	for key := range int16(kmsg.MaxKey + 1) {
		if api.Lookup(key) == nil {
			absent = append(absent, kmsg.NameForKey(key))
		}
	}
	return "\n| Key | API | Versions | Goes to | No answer | Sent again | Read-only |\n|---|---|---|---|---|---|---|\n" + table.String() +
		"\n## What changes in each API\n\n| API | Change |\n|---|---|\n" + notes.String() +
		"\n## Not offered\n\nThese run between brokers and controllers, and no broker offers them to clients.\n\n" +
		strings.Join(absent, ", ") + ".\n"
}

func TestDocsAreCurrent(t *testing.T) {
	page, err := os.ReadFile(docPath)
	if err != nil {
		t.Fatal(err)
	}
	prose, rest, _ := strings.Cut(string(page), docMarker)
	if *update {
		if err := os.WriteFile(docPath, []byte(prose+docMarker+generated()), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if rest != generated() {
		t.Error("docs/kafka-apis.md does not match the descriptors; run make docs")
	}
}
