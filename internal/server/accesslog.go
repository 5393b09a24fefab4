package server

import (
	"fmt"

	"culvert/internal/accesslog"
	"culvert/internal/config"
)

// checkAccessLog keeps an operator from believing in a log that is not written.
func checkAccessLog(settings *config.Config) error {
	for _, endpoint := range settings.Listeners {
		if common := endpoint.Common(); len(common.AccessLogOnly) > 0 && settings.Process.AccessLog == "" {
			return fmt.Errorf("%s: access-log-only narrows a log that is off; name its file with access-log", common.Name)
		}
	}
	return nil
}

// openAccessLog returns the file that the settings name, which may be the present one, or nil.
func (p *process) openAccessLog(settings *config.Config) (*accesslog.File, error) {
	err := checkAccessLog(settings)
	path := settings.Process.AccessLog
	switch {
	case err != nil || path == "":
		return nil, err
	case p.accessLog != nil && path == p.settings.AccessLog:
		return p.accessLog, nil
	}
	file, err := accesslog.Open(string(path), p.log)
	if err != nil {
		return nil, fmt.Errorf("access-log: %w", err)
	}
	return file, nil
}

// closeUnless closes a file, which may be nil, if it is not the one to keep.
func closeUnless(file, keep *accesslog.File) {
	if file != nil && file != keep {
		file.Close()
	}
}

// watch puts a listener's settings for the access log and the usage metrics into effect.
func (l *listener) watch(file *accesslog.File) {
	common, observer := l.settings.Common(), l.service.observer
	observer.SetUsage(common.UsageOptions())
	if file == nil {
		observer.SetAccessLog(nil)
	} else {
		observer.SetAccessLog(file.For(common.Name, common.Selectors()))
	}
}
