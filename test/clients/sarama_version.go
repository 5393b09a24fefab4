package clients

import (
	"os"
	"regexp"
	"sync"
	_ "unsafe" // for go:linkname

	"culvert/test/harness"
)

// saramaVersion is what sarama says in ApiVersions. It looks that up among the
// modules of its binary, which a test binary does not list, and would say "dev".
//
//go:linkname saramaVersion github.com/IBM/sarama.v
var saramaVersion string

// nameSaramaVersion makes sarama name its version, as it does in an application.
var nameSaramaVersion = sync.OnceValue(func() error {
	modules, err := os.ReadFile(harness.Path("test", "go.mod"))
	if match := regexp.MustCompile(`github.com/IBM/sarama (\S+)`).FindSubmatch(modules); match != nil {
		saramaVersion = string(match[1])
	}
	return err
})
