package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"
)

// Load reads and validates a YAML file. Its error has a line for each problem.
// overrides are flags of Process that win over the file.
func Load(path string, overrides ...*kong.Flag) (*Config, error) {
	text, err := readText(Path(path))
	if err != nil {
		return nil, err
	}
	return parse(path, text, overrides)
}

// reader collects the problems of one file.
type reader struct {
	path, text string
	problems   []lineError
}

type lineError struct {
	line    int
	message string
}

func (r *reader) fail(line int, format string, args ...any) {
	r.problems = append(r.problems, lineError{line, fmt.Sprintf(format, args...)})
}

func (r *reader) err() error {
	slices.SortStableFunc(r.problems, func(a, b lineError) int { return cmp.Compare(a.line, b.line) })
	var errs []error
	for _, p := range slices.Compact(r.problems) {
		errs = append(errs, fmt.Errorf("%s:%d: %s", r.path, p.line, p.message))
	}
	return errors.Join(errs...)
}

func parse(path, text string, overrides []*kong.Flag) (*Config, error) {
	r := &reader{path: path, text: text}
	root := r.document()
	if root == nil {
		return nil, r.err()
	}

	config := new(Config)
	process := r.section(&config.Process, root)
	var listeners []*section
	for _, entry := range process.entries {
		create, ok := protocols[entry.key.Value]
		if !ok {
			process.set(entry)
			continue
		}
		for _, node := range items(entry.value) {
			endpoint := create()
			listener := r.section(endpoint, node)
			for _, entry := range listener.entries {
				listener.set(entry)
			}
			listener.check(endpoint.Check)
			config.Ignored = append(config.Ignored, r.ignoredVariables(listener)...)
			config.Listeners, listeners = append(config.Listeners, endpoint), append(listeners, listener)
		}
	}
	for _, override := range overrides {
		process.flags[override.Name].Target.Set(override.Target)
	}
	process.check(config.Process.Check)

	slices.Sort(config.Ignored)
	config.Ignored = slices.Compact(config.Ignored)

	if len(r.problems) == 0 {
		r.checkTogether(config, listeners)
	}
	if err := r.err(); err != nil {
		return nil, err
	}
	return config, nil
}

func (r *reader) ignoredVariables(listener *section) (names []string) {
	for _, key := range listener.keys {
		name := VariablePrefix + "_" + strings.ToUpper(strings.ReplaceAll(key, "-", "_"))
		if os.Getenv(name) != "" && !strings.Contains(r.text, "${"+name+"}") {
			names = append(names, name)
		}
	}
	return names
}

var syntaxError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)

const noListener = "there is no listener; add one, such as `kafka: [{brokers: kafka-1:9092}]`"

// document returns the file's one YAML document, or nil.
func (r *reader) document() *yaml.Node {
	decoder := yaml.NewDecoder(strings.NewReader(r.text))
	var root *yaml.Node
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF):
			if root == nil {
				r.fail(1, noListener)
			}
			return root
		case err != nil:
			r.failSyntax(err)
			return nil
		case isNull(document.Content[0]):
		case root != nil:
			r.fail(document.Line, "a second YAML document begins here; remove the --- and merge the two")
			return nil
		default:
			root = document.Content[0]
		}
	}
}

func (r *reader) failSyntax(err error) {
	line, message := 1, err.Error()
	if match := syntaxError.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(cmp.Or(match[1], "1"))
		message = match[2]
	}
	advice := "check the indentation near here (spaces, not tabs), and put single quotes around values with special characters"
	if strings.Contains(message, "UTF-8") || strings.Contains(message, "control characters") {
		advice = "save the file as UTF-8"
	} else if before, _, found := strings.Cut(r.text, "\u00a0"); found {
		line, advice = 1+strings.Count(before, "\n"), "replace the no-break space on this line with a plain one"
	}
	r.fail(line, "not valid YAML: %s; %s", message, advice)
}

// checkTogether finds what is wrong only in combination.
func (r *reader) checkTogether(config *Config, sections []*section) {
	if len(config.Listeners) == 0 {
		r.fail(1, noListener)
	}
	for i, endpoint := range config.Listeners {
		this, section := endpoint.Common(), sections[i]
		if this.Listen.collides(config.Process.Admin) {
			r.fail(section.lineOf("listen"), "listen: %s is also the admin address; choose another port", this.Listen)
		}
		if taken := takenBrokerAddress(endpoint, config); taken != "" {
			r.fail(section.lineOf("port-per-broker"), "port-per-broker: %s is also the admin address or another listener's; choose another range", taken)
		}
		for j, earlier := range config.Listeners[:i] {
			switch other := earlier.Common(); {
			case this.Listen.collides(other.Listen):
				r.fail(section.lineOf("listen"), "listen: %s is taken by the listener on line %d; choose another port", this.Listen, sections[j].line)
			case this.Name == other.Name:
				r.fail(section.lineOf("name"), "name: %q is taken by the listener on line %d; give each its own name", this.Name, sections[j].line)
			}
		}
	}
}

// section prepares to fill settings from the mapping at node.
func (r *reader) section(settings any, node *yaml.Node) *section {
	s := &section{reader: r, line: node.Line, lines: map[string]int{}, flags: map[string]*kong.Flag{}}
	for _, flag := range flagsOf(settings, filepath.Dir(r.path)) {
		s.flags[flag.Name] = flag
	}
	s.keys = slices.Sorted(maps.Keys(s.flags))
	if _, top := settings.(*Process); top {
		s.keys = append(s.keys, slices.Sorted(maps.Keys(protocols))...)
	}
	before := len(r.problems)
	s.entries = r.entries(node)
	s.broken = len(r.problems) > before
	return s
}

// flagsOf sets a struct to its defaults and returns the flags that fill it.
func flagsOf(settings any, dir string) []*kong.Flag {
	flags := kong.Must(settings, append(Decoders(dir), kong.NoDefaultHelp())...).Model.Flags
	for _, flag := range flags {
		if err := flag.Reset(); err != nil {
			panic(err) // A tag has a bad default.
		}
	}
	return flags
}

// entry is a key and its value.
type entry struct{ key, value *yaml.Node }

// entries lists a mapping, with what it merges in through << and has not
// overridden.
func (r *reader) entries(node *yaml.Node) []entry {
	var merged map[string]yaml.Node
	node = dealias(node)
	if node.Kind != yaml.MappingNode {
		r.fail(node.Line, "expected settings here, each written as `key: value` with a space after the colon")
		return nil
	}
	var entries []entry
	seen := map[string]int{}
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		if line, twice := seen[key.Value]; twice {
			r.fail(key.Line, "%q is already set on line %d; keep one, or make it a list", key.Value, line)
			return nil
		}
		seen[key.Value] = key.Line
		if key.ShortTag() != "!!merge" {
			entries = append(entries, entry{key, pair[1]})
		}
	}
	if err := node.Decode(&merged); err != nil {
		r.failSyntax(err)
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(merged)) {
		if _, own := seen[name]; !own {
			value := merged[name]
			entries = append(entries, entry{&yaml.Node{Value: name, Line: value.Line}, &value})
		}
	}
	return entries
}

// items is the elements of a list, and anything else as a list of one.
func items(node *yaml.Node) []*yaml.Node {
	node = dealias(node)
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

func dealias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }
