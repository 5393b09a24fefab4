package clients

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"culvert/test/harness"
)

// Kcat is librdkafka's command-line client, as the system has it.
func Kcat(t testing.TB, bootstrap string) Client { return &kcat{t, bootstrap} }

type kcat struct {
	t         testing.TB
	bootstrap string
}

func (k *kcat) command(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "kcat", append([]string{"-b", k.bootstrap}, args...)...)
}

func setting(key string, value any) string { return fmt.Sprintf("-X%s=%v", key, value) }

// Produce runs kcat once per batch and partition, with a file for each record.
func (k *kcat) Produce(ctx context.Context, p Production) error {
	for _, batch := range p.Batches {
		dir, files := k.t.TempDir(), map[int32][]string{}
		for i, r := range batch.Records {
			file := filepath.Join(dir, fmt.Sprint(i))
			if err := os.WriteFile(file, []byte(r.Value), 0o600); err != nil {
				return err
			}
			files[r.Partition] = append(files[r.Partition], file)
		}
		for partition, names := range files {
			args := []string{
				"-P", "-t", p.Topic, "-p", fmt.Sprint(partition), setting("compression.codec", p.Codec), setting("acks", p.Acks),
				setting("enable.idempotence", p.Idempotent), setting("message.max.bytes", maxBytes),
			}
			if output, err := k.command(ctx, append(args, names...)...).CombinedOutput(); err != nil {
				return fmt.Errorf("%w: %s", err, output)
			}
		}
	}
	return nil
}

func (k *kcat) Consume(_ context.Context, s Subscription) (Consumer, error) {
	args := []string{
		"-u", "-f", `{"partition":%p,"offset":%o,"value":"%s"}\n`, setting("fetch.wait.max.ms", s.FetchWaitMs), setting("client.rack", s.Rack),
		setting("isolation.level", map[bool]string{true: "read_committed", false: "read_uncommitted"}[s.ReadCommitted]),
	}
	if s.Group == "" {
		args = append(args, "-C", "-t", s.Topic, "-o", "beginning")
	} else {
		args = append(args, setting("auto.offset.reset", "earliest"), setting("auto.commit.interval.ms", 100),
			setting("session.timeout.ms", s.SessionMs), setting("heartbeat.interval.ms", s.HeartbeatMs), "-G", s.Group, s.Topic)
	}
	cmd := k.command(context.Background(), args...)
	output, input := io.Pipe()
	cmd.Stdout = input
	c := &kcatConsumer{newInbox(), k.t, harness.Start(k.t, cmd)}
	go func() {
		<-c.process.Done()
		_ = input.Close()
	}()
	go func() {
		for decoder := json.NewDecoder(output); ; {
			var record Record
			if err := decoder.Decode(&record); err != nil {
				c.fail(fmt.Errorf("read kcat's output: %w", err))
				_ = output.Close()
				return
			}
			c.records <- record
		}
	}()
	return c, nil
}

func (k *kcat) Brokers(ctx context.Context) ([]string, error) {
	output, err := k.command(ctx, "-L", "-J", "-m", "60").Output()
	if err != nil {
		return nil, err
	}
	var metadata struct{ Brokers []struct{ Name string } }
	err = json.Unmarshal(output, &metadata)
	var addrs []string
	for _, broker := range metadata.Brokers {
		addrs = append(addrs, broker.Name)
	}
	return addrs, err
}

type kcatConsumer struct {
	inbox
	t       testing.TB
	process *harness.Process
}

// Commit has nothing to do, since kcat commits by itself.
func (c *kcatConsumer) Commit(context.Context) error { return nil }

func (c *kcatConsumer) Close() error {
	c.process.Signal(c.t, syscall.SIGTERM)
	<-c.process.Done()
	return nil
}
