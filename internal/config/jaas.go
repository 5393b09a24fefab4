package config

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// jaasToken matches what Kafka's java.io.StreamTokenizer takes in one step. Its
// groups are the two kinds of quoted text, a bare word, and a sign. Kafka 4.4
// takes fewer characters in a bare word, and refuses what this reads as it stands.
var jaasToken = regexp.MustCompile(`(?s)[\x00- ]+|/\*.*?(?:\*/|$)|/[^\r\n]*` + // space and comments
	`|"((?:\\.|[^"\\\r\n])*)"?|'((?:\\.|[^'\\\r\n])*)'?` +
	`|([^\x00- ;="'/\x{81}-\x{9f}]+)|(.)`)

var jaasEscape = regexp.MustCompile(`(?s)\\(?:[0-3][0-7]{2}|[0-7]{1,2}|.)`)

// jaasWord is text, or else one sign such as = or ;.
type jaasWord struct{ text, sign string }

func jaasWords(config string) (words []jaasWord) {
	for _, match := range jaasToken.FindAllStringSubmatch(config, -1) {
		switch first := match[0][0]; {
		case first == '"' || first == '\'':
			words = append(words, jaasWord{text: jaasEscape.ReplaceAllStringFunc(match[1]+match[2], unescapeJAAS)})
		case first > ' ' && first != '/':
			words = append(words, jaasWord{text: match[3], sign: match[4]})
		}
	}
	return words
}

func unescapeJAAS(escape string) string {
	if octal, err := strconv.ParseUint(escape[1:], 8, 8); err == nil {
		return string(rune(octal))
	}
	return controlCharacter(escape, "abfnrtv")
}

// parseJAAS returns the class and the options of the one login module in sasl.jaas.config.
// No error repeats the text, since any word of it may be part of a password.
func parseJAAS(config string) (module string, values map[string]string, err error) {
	words := jaasWords(config)
	flags := []string{"required", "requisite", "sufficient", "optional"}
	if len(words) < 2 || words[0].sign != "" || !slices.Contains(flags, strings.ToLower(words[1].text)) {
		return "", nil, errors.New(`it must begin with a login module's class and the word "required"`)
	}
	module, values, words = words[0].text, map[string]string{}, words[2:]
	for n := 1; len(words) > 0 && words[0].sign != ";"; n++ {
		if len(words) < 3 || words[1].sign != "=" || words[2].sign != "" {
			return "", nil, fmt.Errorf(`option %d is not key="value"; use straight quotes, and write a quote inside them as \\"`, n)
		}
		values[words[0].text] = words[2].text
		words = words[3:]
	}
	switch len(words) {
	case 0:
		return "", nil, errors.New(`it does not end in a semicolon; add one, put values in quotes, and end each line that continues with \`)
	case 1:
		return module, values, nil
	}
	return "", nil, errors.New("something follows the semicolon; a client takes one login module")
}
