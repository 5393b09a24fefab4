package cli

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"culvert/internal/certtest"
	"culvert/internal/config"
)

var (
	codeBlock = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)\n(.*?)^[ \t]*```")
	// invocation takes the arguments of the binary or the image, up to a comment or the next command.
	invocation = regexp.MustCompile(`(?m)(?:(?:^\s*(?:\$ )?(?:\w+=\S+ )*|\()(?:go run \./cmd/|\S*bin/)?culvert|docker run .* culvert:dev) ([^#|&;>)\n]*)`)
	argument   = regexp.MustCompile(`(?:'[^']*'|"[^"]*"|\S)+`)
	assignment = regexp.MustCompile(`\b(CULVERT_\w+)=(\S+)`)
	variable   = regexp.MustCompile(`\$\{(\w+)\}`)
	listeners  = regexp.MustCompile(`(?m)^(kafka|pulsar):`)
)

// withFixtures points the files that an example names at ones that exist.
func withFixtures(t *testing.T, example string) string {
	pair := certtest.NewCA(t).BothFile
	fixture := func(name, content string) string {
		path := filepath.Join(filepath.Dir(pair), name)
		check(t, os.WriteFile(path, []byte(content), 0o600))
		return path
	}
	for pattern, path := range map[string]string{
		`[\w/~.-]+\.(pem|crt|key)\b`:     pair,
		`[\w/~.-]+\.(properties|conf)\b`: fixture("client", "bootstrap.servers=kafka-1:9092"),
		`\bfile:[\w/~.-]+`:               "file:" + fixture("secret", "s3cret"),
	} {
		example = regexp.MustCompile(pattern).ReplaceAllLiteralString(example, path)
	}
	return example
}

func checkArguments(t *testing.T, args []string) {
	t.Helper()
	parser := newParser(quiet)
	parser.Exit = func(int) { t.SkipNow() } // --help or --version, which parsed
	command, err := parser.Parse(args)
	check(t, err)
	if settings := command.Selected().Target.FieldByName("Settings"); settings.IsValid() {
		if endpoint, ok := reflect.TypeAssert[config.Endpoint](settings.Addr()); ok {
			check(t, endpoint.Check())
		}
	}
}

func checkCommands(t *testing.T, script string) (found int) {
	script = strings.ReplaceAll(script, "\\\n", " ")
	for _, match := range invocation.FindAllStringSubmatch(script, -1) {
		found++
		t.Run(strings.Join(strings.Fields(match[1]), " "), func(t *testing.T) {
			for _, set := range assignment.FindAllStringSubmatch(withFixtures(t, script), -1) {
				t.Setenv(set[1], set[2])
			}
			args := argument.FindAllString(withFixtures(t, match[1]), -1)
			for i := range args {
				args[i] = strings.NewReplacer(`'`, "", `"`, "").Replace(args[i])
			}
			checkArguments(t, args)
		})
	}
	return found
}

func checkFile(t *testing.T, text string) {
	for _, match := range variable.FindAllStringSubmatch(text, -1) {
		t.Setenv(match[1], "1")
	}
	path := filepath.Join(t.TempDir(), "example.yaml")
	check(t, os.WriteFile(path, []byte(withFixtures(t, text)), 0o600))
	check(t, (&checkCommand{File: path}).Run(quiet))
}

func readExample(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	check(t, err)
	return strings.ReplaceAll(string(text), "\r\n", "\n")
}

func TestExamplesInDocs(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	check(t, err)
	top, err := filepath.Glob("../../*.md")
	check(t, err)
	var commands, files int
	for _, page := range append(pages, top...) {
		t.Run(filepath.Base(page), func(t *testing.T) {
			for _, block := range codeBlock.FindAllStringSubmatch(readExample(t, page), -1) {
				switch language, text := block[1], block[2]; {
				case language == "yaml" && listeners.MatchString(text):
					files++
					checkFile(t, text)
				case language == "sh" || language == "console" || language == "bash":
					commands += checkCommands(t, text)
				}
			}
		})
	}
	if commands == 0 || files == 0 {
		t.Errorf("found only %d commands and %d files", commands, files)
	}
}

func TestExamplesInHelp(t *testing.T) {
	checkCommands(t, description)
	for _, command := range newParser(quiet).Model.Children {
		_, example, _ := strings.Cut(command.Detail, "Example")
		if _, file, _ := strings.Cut(strings.ReplaceAll(example, "\n\t", "\n"), "\n"); listeners.MatchString(file) {
			checkFile(t, file)
		} else if checkCommands(t, example) == 0 {
			t.Errorf("the help of %s has no example", command.Name)
		}
	}
}

func TestExamplesInPackaging(t *testing.T) {
	checkFile(t, readExample(t, "../../packaging/deb/culvert.yaml"))
}
