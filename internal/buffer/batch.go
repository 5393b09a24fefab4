package buffer

import (
	"net"
	"sync"

	"culvert/internal/socket"
)

// Batching returns conn for use underneath TLS. TLS writes each record of
// 16 KiB by itself; through this, a Writer's records share system calls. The handshake
// must be done before a Writer is used.
func Batching(conn net.Conn) net.Conn { return &batching{Conn: conn} }

type batching struct {
	net.Conn

	mu    sync.Mutex // It keeps a batch in order with what TLS writes while it reads.
	chunk *chunk     // It is nil outside a batch.
	n     int
}

// NetConn returns the connection underneath.
func (b *batching) NetConn() net.Conn { return b.Conn }

func (b *batching) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.chunk != nil && len(p) <= len(b.chunk.bytes)-b.n {
		b.n += copy(b.chunk.bytes[b.n:], p)
		return len(p), nil
	}
	if err := b.flush(); err != nil {
		return 0, err
	}
	return b.Conn.Write(p)
}

func (b *batching) flush() (err error) {
	if b.n > 0 {
		_, err = b.Conn.Write(b.chunk.bytes[:b.n])
		b.n = 0
	}
	return err
}

func (b *batching) begin() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.chunk = newChunk(maxChunkBytes)
}

func (b *batching) end() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.flush()
	b.chunk.release()
	b.chunk = nil
	return err
}

func batchingUnder(conn net.Conn) *batching {
	if secured, ok := conn.(socket.Wrapper); ok {
		b, _ := secured.NetConn().(*batching)
		return b
	}
	return nil
}
