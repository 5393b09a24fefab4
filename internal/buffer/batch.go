package buffer

import (
	"net"
	"sync"

	"culvert/internal/socket"
)

// Batching returns conn for use underneath TLS. TLS writes each record of
// 16 KiB by itself, and waits until the socket has taken it. Through this, a Writer's
// records share system calls, and a few of them can leave without a goroutine that
// could wait. A Writer also never waits while it holds TLS's lock, which a read may need.
// The handshake must be done before a Writer is used.
func Batching(conn net.Conn) net.Conn {
	return &batching{Conn: conn, socket: socket.Plain(conn)}
}

type batching struct {
	net.Conn
	socket *socket.Conn // It is nil unless the connection is a plain socket.

	mu     sync.Mutex // It keeps a batch in order with what TLS writes while it reads.
	chunk  *chunk     // It is nil outside a batch.
	unsent [1]socket.Piece
}

// NetConn returns the connection underneath.
func (b *batching) NetConn() net.Conn { return b.Conn }

// Write is also called from within a read, to which TLS can owe an alert or a new key.
func (b *batching) Write(p []byte) (int, error) {
	socket.Lock(&b.mu, b.stepAside)
	defer b.mu.Unlock()
	if unsent := &b.unsent[0].Bytes; b.chunk != nil && len(p) <= cap(*unsent)-len(*unsent) {
		*unsent = append(*unsent, p...)
		return len(p), nil
	}
	b.stepAside()
	if err := b.flush(); err != nil {
		return 0, err
	}
	return b.Conn.Write(p)
}

func (b *batching) stepAside() {
	if b.socket != nil {
		b.socket.StepAside()
	}
}

func (b *batching) flush() (err error) {
	if unsent := &b.unsent[0].Bytes; len(*unsent) > 0 {
		_, err = b.Conn.Write(*unsent)
		*unsent = b.chunk.bytes[:0]
	}
	return err
}

// begin begins a batch for so many bytes of records.
func (b *batching) begin(bytes int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open(bytes)
}

// tryBegin begins a batch for one record, unless that could mean to wait.
func (b *batching) tryBegin() bool {
	if b == nil || b.socket == nil || !b.mu.TryLock() {
		return false
	}
	defer b.mu.Unlock()
	b.open(recordBytes)
	return true
}

func (b *batching) open(bytes int) {
	b.chunk = newChunk(bytes + recordBytes) // The rest is for their headers.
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
		n, _ := b.socket.Send(b.unsent[:], false) // After a failure, end meets it again.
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
