package cli

import (
	"cmp"
	"runtime/debug"
)

// version is set by the linker in a release build.
var version string

func buildVersion() string {
	info, _ := debug.ReadBuildInfo()
	return cmp.Or(version, commitOf(info), "dev")
}

// commitOf returns the commit that Go recorded when it built from a clone, in
// the form of "git describe --always --dirty". It is empty if there is none.
func commitOf(info *debug.BuildInfo) string {
	if info == nil {
		return ""
	}
	var commit, dirty string
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			commit = setting.Value[:min(len(setting.Value), 7)]
		case setting.Key == "vcs.modified" && setting.Value == "true":
			dirty = "-dirty"
		}
	}
	return commit + dirty
}
