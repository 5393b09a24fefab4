package buffer

import (
	"fmt"
	"sync"
	"time"

	"culvert/internal/memory"
)

const (
	uploadLook = time.Second
	// uploadProgress asks for the same pace as memory.ProgressBytes does, in the shorter time.
	uploadProgress = memory.ProgressBytes / int64(memory.Patience/memory.UploadPatience)
)

var errSlowUpload = fmt.Errorf("%w: less than %d KiB of its request came in %v", memory.ErrHoarding, uploadProgress>>10, memory.UploadPatience)

// uploadWatch closes a client that trickles a large frame, or has vanished in
// the middle of one, while others are starved of the memory that it holds.
type uploadWatch struct {
	reader *Reader
	timer  *time.Timer

	mu       sync.Mutex     // It guards the fields below.
	ledger   *memory.Ledger // It is nil between frames.
	received int64          // This much had come at the latest progress,
	since    time.Time      // which was then.
	err      error
}

func (w *uploadWatch) start() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ledger, w.received, w.since = w.reader.Ledger, w.reader.Received(), time.Now()
	if w.timer == nil {
		w.timer = time.AfterFunc(uploadLook, w.look)
	} else {
		w.timer.Reset(uploadLook)
	}
}

// stop returns the reason if the watch has closed the connection.
func (w *uploadWatch) stop() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.ledger = nil
	return w.err
}

func (w *uploadWatch) look() {
	w.mu.Lock()
	defer w.mu.Unlock()
	received := w.reader.Received()
	switch {
	case w.ledger == nil:
		return
	case received-w.received >= uploadProgress, w.reader.Paused():
		w.received, w.since = received, time.Now()
	case time.Since(w.since) >= memory.UploadPatience && w.ledger.StarvesOthers():
		w.err = errSlowUpload
		Hangup(w.reader.conn)
		return
	}
	w.timer.Reset(uploadLook)
}
