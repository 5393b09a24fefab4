package cli

import (
	"runtime/debug"
	"testing"
)

func TestABuildFromACloneNamesItsCommit(t *testing.T) {
	revision := debug.BuildSetting{Key: "vcs.revision", Value: "0123456789abcdef"}
	for want, settings := range map[string][]debug.BuildSetting{
		"":              {{Key: "GOOS", Value: "linux"}},
		"0123456":       {revision, {Key: "vcs.modified", Value: "false"}},
		"0123456-dirty": {revision, {Key: "vcs.modified", Value: "true"}},
	} {
		if got := commitOf(&debug.BuildInfo{Settings: settings}); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
