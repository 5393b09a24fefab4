//go:build !linux

package socket

import "errors"

// Descriptors works only on Linux.
func Descriptors() (open, limit int, err error) { return 0, 0, errors.ErrUnsupported }
