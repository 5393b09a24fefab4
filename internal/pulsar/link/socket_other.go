//go:build !linux

package link

import "net"

func socketProgress(net.Conn) (taken int64, unsent, known bool) { return 0, false, false }
