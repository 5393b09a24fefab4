package cli

import (
	"cmp"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
)

var update = flag.Bool("update", false, "rewrite docs/settings.md")

var quiet = &Console{Out: io.Discard, Err: io.Discard}

const referenceHead = `# Settings

<!-- Generated from the code by "make docs". -->

Each setting has one name: the flag ` + "`--read-only`, the variable `CULVERT_READ_ONLY` and the YAML key `read-only`" + ` are the same.
[Configuration](configuration.md) explains files, secrets and which source wins.
`

// reference lists the serving commands' flags by group. A group that the
// commands have in common stands once.
func reference(model *kong.Application) string {
	type table struct {
		title, rows string
		commands    []string
	}
	var tables []*table
	for _, command := range model.Children {
		if command.Name != "kafka" && command.Name != "pulsar" {
			continue
		}
		for _, flag := range command.Flags {
			title := "culvert " + command.Name
			if flag.Group != nil && flag.Name != "listen" { // its default differs
				title = flag.Group.Title
			}
			i := slices.IndexFunc(tables, func(t *table) bool { return t.title == title })
			if i < 0 {
				i, tables = len(tables), append(tables, &table{title: title})
			}
			if row := referenceRow(flag); !strings.Contains(tables[i].rows, row) {
				tables[i].rows += row
			}
			tables[i].commands = slices.Compact(append(tables[i].commands, command.Name))
		}
	}
	slices.SortStableFunc(tables, func(a, b *table) int { return cmp.Compare(len(a.commands), len(b.commands)) })
	var page strings.Builder
	page.WriteString(referenceHead)
	for _, t := range tables {
		if !strings.HasPrefix(t.title, "culvert ") {
			t.title += " (" + strings.Join(t.commands, ", ") + ")"
		}
		fmt.Fprintf(&page, "\n## %s\n\n| Setting | Default | Meaning |\n|---|---|---|\n%s", t.title, t.rows)
	}
	return page.String()
}

func referenceRow(flag *kong.Flag) string {
	name, fallback := "--"+flag.Name, ""
	if flag.HasDefault {
		fallback = "`" + flag.Default + "`"
	} else if !flag.IsBool() {
		name += " " + flag.FormatPlaceHolder()
	}
	return fmt.Sprintf("| `%s` | %s | %s |\n", name, fallback, strings.ReplaceAll(flag.Help, "|", `\|`))
}

func TestSettingsReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/settings.md"
	want := reference(newParser(quiet).Model)
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || strings.ReplaceAll(string(got), "\r\n", "\n") != want {
		t.Errorf("%s is out of date: run make docs (read error: %v)", path, err)
	}
}
