package instances

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"culvert/test/harness"
)

// reloads changes a listener under the application, in ways that concern its connections and ways that do not.
func reloads(t *testing.T, kafka *harness.Kafka, view harness.View) {
	addr, file := harness.FreeAddr(t), filepath.Join(t.TempDir(), "culvert.yaml")
	settings := map[string]string{"listen": addr}
	for flags := append(kafka.Flags(t), view.Flags...); len(flags) > 0; flags = flags[2:] {
		key := strings.TrimPrefix(flags[0], "--")
		settings[key] = strings.TrimPrefix(settings[key]+","+flags[1], ",")
	}
	save := func() {
		config := "kafka:\n  -\n"
		for key, value := range settings {
			config += fmt.Sprintf("    %s: %s\n", key, value)
		}
		harness.Check(t, os.WriteFile(file, []byte(config), 0o600))
	}
	save()
	proxy := harness.StartCulvertAt(t, addr, "run", file)
	app, start := startApplication(t, kafka, addr), time.Now()

	// reload returns a request on a connection from before it.
	reload := func(key string, value any) (ask func() error) {
		conn, done := harness.Dial(t, addr, "witness"), strings.Count(proxy.Output(), "reloaded")
		ask = func() error {
			_, err := conn.Request(harness.Context(t), &kmsg.MetadataRequest{Version: 9, Topics: []kmsg.MetadataRequestTopic{}})
			return err
		}
		harness.Check(t, ask())
		settings[key] = fmt.Sprint(value)
		save()
		proxy.Signal(t, syscall.SIGHUP)
		proxy.Await(t, "the reload", func() error {
			if strings.Count(proxy.Output(), "reloaded") == done {
				return errors.New("it is not logged")
			}
			return nil
		})
		return ask
	}

	for round := range rounds() {
		ask := reload("brokers", kafka.Advertised(1)+","+kafka.Advertised(2+int32(round%2)))
		app.awaitProgress(t)
		if err := ask(); err != nil {
			t.Errorf("new seeds have cost a client its connection: %v", err)
		}

		ask = reload("max-frame", fmt.Sprint(90-round, "MiB"))
		harness.Eventually(t, "the drain", func() error {
			if ask() == nil {
				return errors.New("an old connection is still served")
			}
			return nil
		})
		app.awaitProgress(t)
	}
	app.expectUndisturbed(t, start)
	t.Logf("%+v", app.load.Finish(t))
}

func rounds() int {
	if testing.Short() {
		return 2
	}
	return 8
}
