package web

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"culvert/internal/memory"
)

const (
	// A body is kept in memory up to maxMemoryBytes while there is room, and otherwise in a temporary file.
	maxMemoryBytes = 1 << 20
	// maxTotalFileBytes is what the files of one listener may take.
	maxTotalFileBytes = 4 << 30
)

var errSpoolFull = fmt.Errorf("the uploads in progress take more than %d GiB", maxTotalFileBytes>>30)

// spool streams a request's body and keeps a copy, because a broker may read
// all of it before it redirects. A body that cannot be kept still streams, and
// only a redirect then fails.
type spool struct {
	ledger   *memory.Ledger
	allFiled *atomic.Int64 // It counts the bytes in the files of all spools.

	// reading is held across a read of source, which an abandoned attempt may still be in.
	reading sync.Mutex
	source  io.Reader

	mu     sync.Mutex // It guards the fields below.
	size   int64      // So many bytes have been taken from source.
	memory []byte     // The first of them are here,
	file   *os.File   // and the rest here.
	hold   memory.Hold
	filed  int64
	lost   error // It says why the copy is incomplete.
}

// open returns a reader of the whole body.
func (s *spool) open() (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lost != nil {
		return nil, s.incomplete()
	}
	return &spoolReader{spool: s}, nil
}

func (s *spool) incomplete() error {
	return fmt.Errorf("cannot repeat an upload at another broker: %w", s.lost)
}

type spoolReader struct {
	*spool
	offset int64
	closed atomic.Bool
}

func (r *spoolReader) Read(p []byte) (n int, err error) {
	r.reading.Lock()
	defer r.reading.Unlock()
	switch {
	case r.closed.Load():
		return 0, os.ErrClosed
	case r.offset < r.size: // size changes only while reading is held.
		n, err = r.replay(p, r.offset)
	default:
		n, err = r.source.Read(p)
		r.keep(p[:n])
	}
	r.offset += int64(n)
	return n, err
}

func (r *spoolReader) Close() error {
	r.closed.Store(true)
	return nil
}

func (s *spool) replay(p []byte, offset int64) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.lost != nil:
		return 0, s.incomplete()
	case offset < int64(len(s.memory)):
		return copy(p, s.memory[offset:]), nil
	}
	return s.file.ReadAt(p[:min(int64(len(p)), s.size-offset)], offset-int64(len(s.memory)))
}

func (s *spool) keep(p []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size += int64(len(p))
	switch {
	case s.lost != nil || len(p) == 0:
	case s.file == nil && s.size <= maxMemoryBytes && s.ledger.HasRoom(&s.hold, len(p)):
		s.memory = append(s.memory, p...)
		s.ledger.Charge(&s.hold, len(p))
	default:
		err := s.write(p)
		if err != nil {
			s.drop(err)
		}
	}
}

func (s *spool) write(p []byte) (err error) {
	if s.allFiled.Load() >= maxTotalFileBytes {
		return errSpoolFull
	}
	if s.file == nil {
		s.file, err = os.CreateTemp("", "culvert-upload-")
		if err != nil {
			return fmt.Errorf("%w (TMPDIR must name a writable folder)", err)
		}
		_ = os.Remove(s.file.Name()) // Where an open file can go, not even a crash leaves it behind.
	}
	n, err := s.file.Write(p)
	s.filed += int64(n)
	s.allFiled.Add(int64(n))
	return err
}

// free gives up the copy.
func (s *spool) free() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.drop(errors.New("the request has ended"))
}

func (s *spool) drop(reason error) {
	if s.file != nil {
		_ = s.file.Close()
		_ = os.Remove(s.file.Name())
	}
	s.hold.Release()
	s.allFiled.Add(-s.filed)
	s.memory, s.file, s.filed, s.lost = nil, nil, 0, reason
}
