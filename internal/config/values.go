package config

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Size is a number of bytes, written like 512KiB or 1GB.
type Size int

// UnmarshalText parses the size.
func (s *Size) UnmarshalText(text []byte) error {
	// humanize would read the decimal comma of 1,5GiB as 15GiB.
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt || strings.Contains(string(text), ",") {
		return fmt.Errorf("%q is not a size; write it like 512KiB, 64MiB or 1.5GiB", text)
	}
	*s = Size(n)
	return nil
}

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

// Path names a file. In a YAML file it is relative to that file.
type Path string

// Secret is a value that is never printed. Written as file:PATH, it is that
// file's content without the final line break. string(s) reveals it.
type Secret string

func (Secret) String() string { return "[secret]" }

// LogValue keeps the secret out of structured logs.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// Decoders are the options that let kong read this package's types. Relative
// paths start at dir.
func Decoders(dir string) []kong.Option {
	registry := kong.NewRegistry().RegisterDefaults()
	options := []kong.Option{kong.KindMapper(reflect.Slice, listDecoder(registry))}
	for typ, parse := range map[reflect.Type]func(string) (any, error){
		reflect.TypeFor[int]():           parseCount,
		reflect.TypeFor[time.Duration](): parseDuration,
		reflect.TypeFor[Path]():          func(text string) (any, error) { return resolvePath(dir, text), nil },
		reflect.TypeFor[TokenURL]():      func(text string) (any, error) { return resolveTokenURL(dir, text), nil },
		reflect.TypeFor[Secret]():        func(text string) (any, error) { return parseSecret(dir, text) },
	} {
		registry.RegisterType(typ, textDecoder(parse))
		options = append(options, kong.TypeMapper(typ, textDecoder(parse)))
	}
	return options
}

func textDecoder(parse func(string) (any, error)) kong.MapperFunc {
	return func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue("a")
		if err != nil {
			return err
		}
		value, err := parse(token.String())
		if err == nil {
			target.Set(reflect.ValueOf(value))
		}
		return err
	}
}

// listDecoder is kong's, but for spaces around items and commas without one.
func listDecoder(registry *kong.Registry) kong.MapperFunc {
	return func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue("list")
		if err != nil {
			return err
		}
		separator := ctx.Value.Tag.Sep
		for _, item := range kong.SplitEscaped(token.String(), separator) {
			item = strings.TrimSpace(item)
			if item == "" {
				continue
			}
			scanner := kong.ScanAsType(kong.FlagValueToken, kong.JoinEscaped([]string{item}, separator))
			if err := registry.ForType(target.Type()).Decode(ctx.WithScanner(scanner), target); err != nil {
				return err
			}
		}
		return nil
	}
}

func parseCount(text string) (any, error) {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 {
		return nil, fmt.Errorf("%q is not a whole number; write digits only, like 100", text)
	}
	return n, nil
}

func parseDuration(text string) (any, error) {
	d, err := time.ParseDuration(strings.ReplaceAll(text, " ", ""))
	if err != nil || d < 0 {
		return nil, fmt.Errorf("%q is not a duration; write a number and a unit, like 500ms, 30s or 5m", text)
	}
	return d, nil
}

func resolvePath(dir, path string) Path {
	switch {
	case strings.HasPrefix(path, "~/"):
		return Path(kong.ExpandPath(path))
	case path == "" || filepath.IsAbs(path):
		return Path(path)
	default:
		return Path(filepath.Join(dir, path))
	}
}

func parseSecret(dir, text string) (Secret, error) {
	path, ok := strings.CutPrefix(text, "file:")
	if !ok {
		return Secret(text), nil
	}
	content, err := readText(resolvePath(dir, path))
	if err != nil {
		return "", err
	}
	content = strings.TrimRight(content, "\r\n")
	if content == "" {
		return "", errors.New(path + " is empty")
	}
	return Secret(content), nil
}

// readText reads UTF-8, or whatever a byte-order mark announces.
func readText(path Path) (string, error) {
	raw, err := os.ReadFile(string(path))
	if err != nil {
		return "", err
	}
	return decodeText(raw, encoding.Nop)
}

// decodeText takes raw to be in the assumed encoding, unless a byte-order mark says otherwise.
func decodeText(raw []byte, assumed encoding.Encoding) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(assumed.NewDecoder()), raw)
	return string(text), err
}
