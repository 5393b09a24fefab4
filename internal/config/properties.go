package config

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
)

// Java and kcat read the same lines differently, and each has keys that the
// other lacks. These match such keys, of those that concern Culvert.
var (
	javaKey = regexp.MustCompile(`^(ssl\.truststore\.|ssl\.keystore\.(type|key|certificate)|ssl\.(enabled\.)?protocol|` +
		`sasl\.(jaas|login|client)\.)`)
	kcatKey = regexp.MustCompile(`^(metadata\.broker\.list|enable\.(ssl|sasl)\.|https\.|ssl\.(ca|certificate|crl)\.|ssl\.key\.(location|pem)|` +
		`sasl\.(mechanisms|username|password)|sasl\.oauthbearer\.(method|extensions|client\.(id|secret)))`)
)

// kcatAliases maps librdkafka's second name for a setting to the one that Java shares.
var kcatAliases = map[string]string{"sasl.mechanisms": "sasl.mechanism", "metadata.broker.list": "bootstrap.servers"}

// parseProperties reads each key as the client that knows it would. The keys
// that both know follow kcat only in a file that is plainly kcat's. Each client
// has one fixed encoding, and the bytes of a value decide nothing.
func parseProperties(raw []byte) (map[string]string, error) {
	kcat, kcatLoads := parseKcat(raw)
	keys := slices.Collect(maps.Keys(kcat))
	if kcatLoads && slices.ContainsFunc(keys, kcatKey.MatchString) && !slices.ContainsFunc(keys, javaKey.MatchString) {
		return kcat, nil
	}

	values, err := parseJava(raw)
	if err != nil {
		return nil, err
	}
	for key, value := range values {
		if kcatKey.MatchString(key) {
			value = cmp.Or(kcat[key], value)
		}
		// Kafka trims as Java's String.trim does.
		values[key] = strings.TrimFunc(value, func(r rune) bool { return r <= ' ' })
	}
	// Java verifies whatever this key says.
	delete(values, "enable.ssl.certificate.verification")
	return values, nil
}

var lineBreak = regexp.MustCompile(`\r\n?|\n`)

// kcatEscapes are all that kcat has. Any other backslash is itself.
var kcatEscapes = regexp.MustCompile(`\\+([:=])`)

// parseKcat reads lines as `kcat -F` does, and reports whether all were key=value.
func parseKcat(raw []byte) (values map[string]string, wellFormed bool) {
	const space = " \t\n\v\f\r"
	text, err := decodeText(raw, encoding.Nop)
	values, wellFormed = map[string]string{}, err == nil
	for _, line := range lineBreak.Split(text, -1) {
		line = strings.Trim(line, space)
		if line == "" || line[0] == '#' {
			continue
		}
		key, value, found := strings.Cut(kcatEscapes.ReplaceAllString(line, "$1"), "=")
		key, value = strings.Trim(key, space), strings.Trim(value, space)
		wellFormed = wellFormed && found && key != ""
		values[key] = value
		if shared, ok := kcatAliases[key]; ok {
			values[shared] = value
		}
	}
	return values, wellFormed
}

var (
	javaEntry  = regexp.MustCompile(`^((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)$`)
	javaEscape = regexp.MustCompile(`(?:\\u[[:xdigit:]]{4})+|\\.`)
)

// parseJava reads a file as java.util.Properties does. Go's libraries for the
// format differ from it in surrogate pairs and in continued lines.
func parseJava(raw []byte) (map[string]string, error) {
	text, err := decodeText(raw, charmap.ISO8859_1)
	if err != nil {
		return nil, err
	}
	values := map[string]string{}
	var entry strings.Builder
	// The empty line at the end finishes an entry that was continued into nothing.
	for i, line := range append(lineBreak.Split(text, -1), "") {
		line = strings.TrimLeft(line, " \t\f")
		if entry.Len() == 0 && (line == "" || line[0] == '#' || line[0] == '!') {
			continue
		}
		if backslashes := len(line) - len(strings.TrimRight(line, `\`)); backslashes%2 == 1 {
			entry.WriteString(line[:len(line)-1])
			continue
		}
		entry.WriteString(line)
		if slices.Contains(javaEscape.FindAllString(entry.String(), -1), `\u`) {
			return nil, fmt.Errorf(`line %d has \u without four hex digits, which Java refuses too; write a backslash as \\`, i+1)
		}
		parts := javaEntry.FindStringSubmatch(entry.String())
		values[unescapeJava(parts[1])] = unescapeJava(parts[2])
		entry.Reset()
	}
	return values, nil
}

func unescapeJava(text string) string {
	return javaEscape.ReplaceAllStringFunc(text, func(escape string) string {
		if escape[1] != 'u' {
			return controlCharacter(escape, "fnrt")
		}
		var units []uint16
		for digits := range strings.SplitSeq(escape[2:], `\u`) {
			unit, _ := strconv.ParseUint(digits, 16, 16) // The pattern admits only hex digits.
			units = append(units, uint16(unit))
		}
		return string(utf16.Decode(units))
	})
}

// controlCharacter resolves a backslash and a character. The letters given mean
// what they do in C, and any other character stands for itself.
func controlCharacter(escape, letters string) string {
	if !strings.Contains(letters, escape[1:]) {
		return escape[1:]
	}
	control, _ := strconv.Unquote(`"` + escape + `"`) // Go has all of C's.
	return control
}
