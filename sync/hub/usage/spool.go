package usage

import (
	"fmt"
	"os"
)

// spoolBytes is what a spool keeps in memory.
const spoolBytes = 1 << 20

// A spool holds bytes for a while: the first in memory, and the rest in a temporary file that has
// no name. Where no such file can be made, as in a read-only container, all stay in memory.
type spool struct {
	file   *os.File
	size   int64
	held   int
	noFile error
}

// A stowed block is in memory, or else at some place in the file.
type stowed struct {
	data []byte
	at   int64
	size int
}

func (s *spool) put(data []byte) (stowed, error) {
	if s.held+len(data) > spoolBytes && s.file == nil && s.noFile == nil {
		s.file, s.noFile = os.CreateTemp("", "quotasync-usage-")
		if s.noFile == nil {
			_ = os.Remove(s.file.Name()) // at worst the file outlasts the process
		}
	}
	if s.file == nil {
		s.held += len(data)
		return stowed{data: append([]byte{}, data...)}, nil
	}
	if _, err := s.file.WriteAt(data, s.size); err != nil {
		return stowed{}, fmt.Errorf("sort usage in a temporary file; set TMPDIR to a folder with more room: %w", err)
	}
	s.size += int64(len(data))
	return stowed{at: s.size - int64(len(data)), size: len(data)}, nil
}

func (s *spool) get(block stowed) ([]byte, error) {
	if block.data != nil {
		return block.data, nil
	}
	data := make([]byte, block.size)
	if _, err := s.file.ReadAt(data, block.at); err != nil {
		return nil, fmt.Errorf("read usage back from a temporary file: %w", err)
	}
	return data, nil
}

func (s *spool) close() {
	if s.file != nil {
		s.file.Close()
	}
}
