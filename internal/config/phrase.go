package config

import (
	"encoding"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"go.yaml.in/yaml/v3"
)

// A phrase is words with spaces between them, each a key alone or key=value. A
// value with spaces stands in double quotes. A setting with the tag phrase:"" is
// a list of them, and in a file each may also be a mapping.

type word struct{ key, value string }

var firstWord = regexp.MustCompile(`^([\w.-]+)(?:=("(?:[^"\\]|\\.)*"|[^\s"]*))?(?:\s+|$)`)

func splitPhrase(text string) (words []word, err error) {
	for rest := strings.TrimSpace(text); rest != ""; {
		match := firstWord.FindStringSubmatch(rest)
		if match == nil {
			return nil, fmt.Errorf("cannot read %q; write key=value with spaces between, and double quotes around a value with spaces", rest)
		}
		w := word{match[1], match[2]}
		if strings.HasPrefix(w.value, `"`) {
			w.value = strings.NewReplacer(`\"`, `"`, `\\`, `\`).Replace(w.value[1 : len(w.value)-1])
		}
		if slices.ContainsFunc(words, func(earlier word) bool { return earlier.key == w.key }) {
			return nil, fmt.Errorf("%q stands twice; keep one, with commas between its values", w.key)
		}
		words, rest = append(words, w), rest[len(match[0]):]
	}
	return words, nil
}

var needsQuotes = regexp.MustCompile(`[\s"]`)

func joinPhrase(words []word) string {
	texts := make([]string, len(words))
	for i, w := range words {
		switch {
		case w.value == "":
			texts[i] = w.key
		case needsQuotes.MatchString(w.value):
			texts[i] = w.key + `="` + strings.NewReplacer(`"`, `\"`, `\`, `\\`).Replace(w.value) + `"`
		default:
			texts[i] = w.key + "=" + w.value
		}
	}
	return strings.Join(texts, " ")
}

// decodePhrase appends the phrase that a mapping stands for to the flag's list.
func (s *section) decodePhrase(flag *kong.Flag, mapping *yaml.Node) {
	var words []word
	for _, e := range s.reader.entries(mapping) {
		value, err := wordValue(dealias(e.value))
		if err != nil {
			s.fail(e.key.Line, "%s: %s: %v", flag.Name, e.key.Value, err)
			return
		}
		words = append(words, word{e.key.Value, value})
	}
	item := reflect.New(flag.Target.Type().Elem())
	if err := item.Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(joinPhrase(words))); err != nil {
		s.fail(mapping.Line, "%s: %v", flag.Name, err)
		return
	}
	flag.Target.Set(reflect.Append(flag.Target, item.Elem()))
}

// wordValue returns nothing for true, which leaves the key alone. The items of a
// list keep their commas.
func wordValue(node *yaml.Node) (string, error) {
	if on, _ := strconv.ParseBool(node.Value); on && node.ShortTag() == "!!bool" {
		return "", nil
	}
	if node.Kind != yaml.SequenceNode {
		return scalarText(node, "a plain value or a list")
	}
	texts := make([]string, len(node.Content))
	for i, item := range node.Content {
		var err error
		texts[i], err = scalarText(dealias(item), "a plain value")
		if err != nil {
			return "", err
		}
	}
	return kong.JoinEscaped(texts, ','), nil
}
