package harness

import (
	"os"
	"strings"
	"testing"
)

// Table formats rows, the first of them the heading, as a Markdown table.
func Table(rows [][]string) string {
	var table strings.Builder
	for i, row := range rows {
		table.WriteString("| " + strings.Join(row, " | ") + " |\n")
		if i == 0 {
			table.WriteString(strings.Repeat("|---", len(row)) + "|\n")
		}
	}
	return table.String()
}

// Publish puts text between the lines <!-- name --> and <!-- /name --> of a page in docs.
func Publish(t testing.TB, page, name, text string) {
	t.Helper()
	path, begin, end := Path("docs", page), "<!-- "+name+" -->\n", "<!-- /"+name+" -->\n"
	content, err := os.ReadFile(path)
	Check(t, err)
	before, rest, _ := strings.Cut(string(content), begin)
	_, after, found := strings.Cut(rest, end)
	if !found {
		t.Fatalf("%s has no section %q", path, name)
	}
	Check(t, os.WriteFile(path, []byte(before+begin+text+end+after), 0o600))
}
