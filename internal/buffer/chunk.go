package buffer

import (
	"math/bits"
	"sync"
	"sync/atomic"
)

// Chunks come in powers of two. The largest is big enough to make the cost of
// a system call negligible, and small enough to stay in the processor's cache.
const (
	chunkClasses  = 8
	minChunkBytes = 2 << 10
	maxChunkBytes = minChunkBytes << (chunkClasses - 1)
	// scarceChunkBytes is the most that is read ahead while memory is scarce,
	// since nobody pays for that.
	scarceChunkBytes = 32 << 10
)

// chunk is pooled memory, held by the reader that fills it and by every frame
// that has bytes in it. A nil chunk stands for memory that is not pooled.
type chunk struct {
	bytes   []byte
	class   int
	holders atomic.Int32
}

var chunkPools [chunkClasses]sync.Pool

// newChunk returns the smallest chunk that takes size bytes, or the largest.
func newChunk(size int) *chunk {
	size = min(max(size, minChunkBytes), maxChunkBytes)
	class := bits.Len(uint(size-1) / minChunkBytes)
	c, _ := chunkPools[class].Get().(*chunk)
	if c == nil {
		c = &chunk{bytes: make([]byte, minChunkBytes<<class), class: class}
	}
	c.holders.Store(1)
	return c
}

func (c *chunk) retain() {
	if c != nil {
		c.holders.Add(1)
	}
}

func (c *chunk) release() {
	if c == nil {
		return
	}
	holders := c.holders.Add(-1)
	if holders == 0 {
		chunkPools[c.class].Put(c)
	}
}
