package socket

import (
	"math"
	"syscall"

	"github.com/prometheus/procfs"
)

// Descriptors returns how many file descriptors the process has open, and how
// many it may have.
func Descriptors() (open, limit int, err error) {
	var rlimit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &rlimit); err != nil {
		return 0, 0, err
	}
	self, err := procfs.Self()
	if err != nil {
		return 0, 0, err
	}
	open, err = self.FileDescriptorsLen()
	return open, int(min(rlimit.Cur, math.MaxInt32)), err
}
