package buffer

import (
	"io"
	"net"
	"sync"
	"syscall"

	"culvert/internal/socket"
)

// Batching returns conn for use underneath TLS. TLS writes each record of
// 16 KiB by itself, and waits until the socket has taken it. Through this, a Writer's
// records share system calls, and a few of them can leave without a goroutine that
// could wait. The handshake must be done before a Writer is used.
func Batching(conn net.Conn) net.Conn {
	b := &batching{Conn: conn, writer: socket.NewWriter(conn), raw: socket.Raw(conn)}
	b.attempt = b.readOnce
	return b
}

type batching struct {
	net.Conn

	// These are for Read, on a plain socket. TLS makes one call at a time.
	raw     syscall.RawConn
	attempt func(fd uintptr) bool
	into    []byte
	got     int
	errno   syscall.Errno

	mu     sync.Mutex     // It keeps a batch in order with what TLS writes while it reads.
	writer *socket.Writer // It is nil unless the connection is a plain socket.
	chunk  *chunk         // It is nil outside a batch.
	unsent [1]socket.Piece
}

// NetConn returns the connection underneath.
func (b *batching) NetConn() net.Conn { return b.Conn }

// Read spares a plain socket the scheduler's bookkeeping, as a Reader does.
func (b *batching) Read(p []byte) (int, error) {
	if b.raw == nil || len(p) == 0 {
		return b.Conn.Read(p)
	}
	b.into = p
	err := b.raw.Read(b.attempt)
	b.into = nil
	switch {
	case err != nil:
		return 0, err
	case b.errno != 0:
		return 0, &net.OpError{Op: "read", Net: "tcp", Source: b.LocalAddr(), Addr: b.RemoteAddr(), Err: b.errno}
	case b.got == 0:
		return 0, io.EOF
	}
	return b.got, nil
}

func (b *batching) readOnce(fd uintptr) (done bool) {
	b.got, b.errno = socket.Receive(fd, b.into)
	return b.errno != syscall.EAGAIN
}

func (b *batching) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if unsent := &b.unsent[0].Bytes; b.chunk != nil && len(p) <= cap(*unsent)-len(*unsent) {
		*unsent = append(*unsent, p...)
		return len(p), nil
	}
	if err := b.flush(); err != nil {
		return 0, err
	}
	return b.Conn.Write(p)
}

func (b *batching) flush() (err error) {
	if unsent := &b.unsent[0].Bytes; len(*unsent) > 0 {
		_, err = b.Conn.Write(*unsent)
		*unsent = b.chunk.bytes[:0]
	}
	return err
}

func (b *batching) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open(maxChunkBytes)
}

// tryBegin begins a batch for one record, unless that could mean to wait.
func (b *batching) tryBegin() bool {
	if b == nil || b.writer == nil || !b.mu.TryLock() {
		return false
	}
	defer b.mu.Unlock()
	b.open(2 * recordBytes)
	return true
}

func (b *batching) open(size int) {
	b.chunk = newChunk(size)
	b.unsent[0].Bytes = b.chunk.bytes[:0]
}

func (b *batching) end() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	defer b.drop()
	return b.flush()
}

// tryEnd ends a batch if the socket takes all of it at once. Otherwise end must follow.
func (b *batching) tryEnd() bool {
	locked := b.mu.TryLock()
	if !locked {
		return false
	}
	defer b.mu.Unlock()
	if unsent := &b.unsent[0].Bytes; len(*unsent) > 0 {
		n, _ := b.writer.Write(b.unsent[:], false) // After a failure, end meets it again.
		*unsent = (*unsent)[n:]
		if len(*unsent) > 0 {
			return false
		}
	}
	b.drop()
	return true
}

// abandon ends a batch on a connection that has failed.
func (b *batching) abandon() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.drop()
}

func (b *batching) drop() {
	b.chunk.release()
	b.chunk, b.unsent[0].Bytes = nil, nil
}

func batchingUnder(conn net.Conn) *batching {
	if secured, ok := conn.(socket.Wrapper); ok {
		b, _ := secured.NetConn().(*batching)
		return b
	}
	return nil
}
