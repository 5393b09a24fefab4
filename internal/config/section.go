package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/agext/levenshtein"
	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"
)

// section fills one struct of settings from a YAML mapping, by the same
// decoders that read its flags.
type section struct {
	reader  *reader
	entries []entry
	flags   map[string]*kong.Flag
	keys    []string // These are all that may stand here.
	line    int
	lines   map[string]int
	broken  bool // A value is missing, so Check would report only consequences.
}

func (s *section) fail(line int, format string, args ...any) {
	s.broken = true
	s.reader.fail(line, format, args...)
}

func (s *section) lineOf(setting string) int { return cmp.Or(s.lines[setting], s.line) }

func (s *section) set(e entry) {
	name := e.key.Value
	flag, ok := s.flags[name]
	if !ok {
		s.fail(e.key.Line, "unknown key %q; %s", name, s.suggest(name))
		return
	}
	s.lines[name] = e.key.Line
	flag.Target.SetZero()

	value := dealias(e.value)
	kind := flag.Target.Kind()
	switch plural := kind == reflect.Slice || kind == reflect.Map; {
	case value.Kind == yaml.ScalarNode:
		s.decode(flag, "", value)
	case !plural:
		s.fail(value.Line, "%s: takes one value, not a list or a mapping; write it after the colon, in quotes if it has brackets", name)
	default:
		for _, item := range items(value) {
			item = dealias(item)
			if item.Kind == yaml.MappingNode && flag.Tag.Has("phrase") {
				s.decodePhrase(flag, item)
				continue
			}
			// Only a setting written as KEY=VALUE can be a mapping.
			if item.Kind != yaml.MappingNode || kind == reflect.Slice && !strings.Contains(flag.PlaceHolder, "=") {
				s.decode(flag, "", item)
				continue
			}
			for _, pair := range s.reader.entries(item) {
				s.decode(flag, pair.key.Value+"=", dealias(pair.value))
			}
		}
	}
}

func (s *section) decode(flag *kong.Flag, prefix string, node *yaml.Node) {
	if err := decodeScalar(flag, prefix, node); err != nil {
		s.fail(node.Line, "%s: %v", flag.Name, err)
	}
}

// scalarText returns a value with its variables replaced.
func scalarText(node *yaml.Node, expected string) (string, error) {
	switch {
	case node.Kind != yaml.ScalarNode:
		return "", fmt.Errorf("expected %s here, with no space after a colon", expected)
	case !strings.HasPrefix(node.ShortTag(), "!!"):
		return "", errors.New("YAML takes a leading ! for a tag; put single quotes around the value")
	case isNull(node):
		return "", errors.New("it has no value; give one or remove the key")
	}
	return expand(node.Value)
}

func decodeScalar(flag *kong.Flag, prefix string, node *yaml.Node) error {
	text, err := scalarText(node, cmp.Or(flag.PlaceHolder, "a plain value"))
	if err != nil {
		return err
	}
	if choices := flag.EnumSlice(); flag.Enum != "" && !slices.Contains(choices, text) {
		return fmt.Errorf("%q is not a choice; use one of %s", text, strings.Join(choices, ", "))
	}
	if prefix != "" && flag.IsMap() {
		text = kong.JoinEscaped([]string{text}, flag.Tag.MapSep)
	}
	scanner := kong.ScanAsType(kong.FlagValueToken, prefix+text)
	return flag.Mapper.Decode(&kong.DecodeContext{Value: flag.Value, Scan: scanner}, flag.Target)
}

var reference = regexp.MustCompile(`\$?\$\{\w+\}`)

// expand replaces ${NAME} with that variable, and $${NAME} with ${NAME}.
func expand(text string) (expanded string, err error) {
	expanded = reference.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasPrefix(match, "$$") {
			return match[1:]
		}
		name := strings.Trim(match, "${}")
		value, ok := os.LookupEnv(name)
		if !ok {
			err = fmt.Errorf("the variable %s is not set; set it, or write $%s for the text itself", name, match)
		}
		return value
	})
	return expanded, err
}

// check reports each problem that validate finds at the line of its setting.
func (s *section) check(validate func() error) {
	if !s.broken {
		s.report(validate())
	}
}

func (s *section) report(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, err := range joined.Unwrap() {
			s.report(err)
		}
	} else if err != nil {
		line := s.line
		if blamed, ok := errors.AsType[*settingError](err); ok {
			line = s.lineOf(blamed.setting)
		}
		s.fail(line, "%s", flagDashes.ReplaceAllString(err.Error(), "$1"))
	}
}

// flagDashes turns the flags in a message into keys.
var flagDashes = regexp.MustCompile(`(^| )--\b`)

// suggest says what an unknown key may have been meant as.
func (s *section) suggest(key string) string {
	key = strings.NewReplacer("_", "-", ".", "-").Replace(strings.ToLower(strings.TrimLeft(key, "-")))
	if !slices.Contains(s.keys, key) {
		if home := homeOf(key); home != "" {
			return "it belongs " + home
		}
	}
	if strings.HasPrefix(key, "bootstrap") && s.flags["brokers"] != nil {
		key = "brokers"
	}
	return closestKey(key, s.keys)
}

func closest(word string, candidates []string) string {
	score := func(candidate string) float64 {
		return levenshtein.Match(strings.ToLower(word), strings.ToLower(candidate), nil)
	}
	return slices.MaxFunc(candidates, func(a, b string) int { return cmp.Compare(score(a), score(b)) })
}

func closestKey(key string, keys []string) string {
	if best := closest(key, keys); levenshtein.Match(key, best, nil) >= 0.5 {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the keys here are " + strings.Join(keys, ", ")
}

// homeOf says where in a file a key is valid, if it is anywhere.
func homeOf(key string) string {
	has := func(settings any) bool {
		return slices.ContainsFunc(flagsOf(settings, ""), func(flag *kong.Flag) bool { return flag.Name == key })
	}
	if protocols[key] != nil || has(new(Process)) {
		return "at the top level, with no indentation"
	}
	homes := slices.DeleteFunc(slices.Sorted(maps.Keys(protocols)), func(name string) bool { return !has(protocols[name]()) })
	if len(homes) == 0 {
		return ""
	}
	return "in a listener under " + strings.Join(homes, " or ")
}
