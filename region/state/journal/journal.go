// Package journal keeps an agent's buckets and unacknowledged usage on disk, off the decision path.
//
//	j, err := journal.Open(stateDir, logger)
//	defer j.Close()
//	archive, err := j.Index()
//	go restore(archive)
//	j.Follow(journal.Source{Changes: changes, All: all, Records: usage})
//
// Once it follows, no fault of the disk is an error: it is logged, shown in [Stats] and retried.
package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/quotasync/quotasync/sync/wire"
)

const (
	fileName = "usage.journal"
	// appendInterval, with the time of one write, is how much usage a crash loses.
	appendInterval = 250 * time.Millisecond
)

// A Source gives the entries to keep. Changes may be called while All runs.
type Source struct {
	// Changes returns the entries that changed since it was last called.
	Changes func() []wire.JournalEntry
	// All emits every entry worth keeping.
	All func(emit func([]wire.JournalEntry))
	// Partial, unless nil, reports whether All would still miss some. The file is then only appended to.
	Partial func() bool
	Records Records
}

// Stats describes a journal.
type Stats struct {
	Bytes int64 `json:"bytes"`
	// Restored counts the good entries that were found, and Damage says what was wrong with the file.
	Restored int    `json:"restored"`
	Damage   string `json:"damage,omitempty"`
	// WriteErrors counts the writes that failed. Error is the latest, until the file is whole again.
	WriteErrors int64  `json:"write_errors"`
	Error       string `json:"error,omitempty"`
}

// A Journal holds the lock on a state folder until it is closed. Only Stats is safe for concurrent use.
type Journal struct {
	folder *os.File
	path   string
	log    *slog.Logger
	// appendable means that Index left a file in place that starts with our header.
	appendable bool
	records    [][]byte
	stop       chan struct{}
	following  sync.WaitGroup

	mu    sync.Mutex
	stats Stats
}

// Open creates the folder if need be, and locks it against other agents.
func Open(dir string, logger *slog.Logger) (*Journal, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("state folder %q: %w", dir, err)
	}
	folder, err := os.Open(dir)
	if err != nil {
		return nil, fmt.Errorf("state folder %q: %w", dir, err)
	}
	// The folder itself is locked, since a full disk may have no room for a lock file.
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		folder.Close()
		if errors.Is(err, syscall.EWOULDBLOCK) {
			return nil, fmt.Errorf("state folder %q: already in use by another agent; give each its own, or add --take-over to replace that one", dir)
		}
		return nil, fmt.Errorf("state folder %q: cannot lock it: %w", dir, err)
	}
	path := filepath.Join(dir, fileName)
	return &Journal{folder: folder, path: path, log: logger.With("path", path), stop: make(chan struct{})}, nil
}

// Index finds the good entries, and takes the records. Damage is no error: it is logged, and shown in Stats.
func (j *Journal) Index() (*Archive, error) {
	file, err := os.Open(j.path)
	if errors.Is(err, fs.ErrNotExist) {
		return &Archive{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	archive := &Archive{journal: j, file: file}
	found, err := archive.index()
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("read the journal: %w", err)
	}
	j.appendable = found.ours && !found.foreign
	j.update(func(s *Stats) { s.Restored = found.entries })
	switch {
	case found.foreign:
		aside := j.path + ".unread-" + time.Now().UTC().Format("20060102T150405.000000000Z")
		if err := os.Rename(j.path, aside); err != nil {
			file.Close()
			return nil, fmt.Errorf("set aside a journal of an unknown version: %w", err)
		}
		j.noteDamage("it has an unknown version, and was set aside as " + filepath.Base(aside))
	case found.damaged > 0:
		j.noteDamage(found.damage(archive.size))
	}
	return archive, nil
}

// Read is Index for a caller that wants all the good entries at once, in file order.
func (j *Journal) Read() (entries []wire.JournalEntry, err error) {
	archive, err := j.Index()
	if err != nil {
		return nil, err
	}
	defer archive.Close()
	err = archive.Each(func(_ int64, entry *wire.JournalEntry) { entries = append(entries, *entry) })
	return entries, err
}

// noteDamage keeps the first that is found.
func (j *Journal) noteDamage(damage string) {
	j.update(func(s *Stats) {
		if s.Damage == "" {
			s.Damage = damage
			j.log.Warn("the journal cannot be read in full; using its good part", "cause", damage, "entries", s.Restored)
		}
	})
}

// Follow keeps the file in step with source from now on. Call it once, after Index or Read.
func (j *Journal) Follow(source Source) {
	j.following.Go(func() {
		w := newWriter(j, source)
		ticker := time.NewTicker(appendInterval)
		defer ticker.Stop()
		for {
			select {
			case now := <-ticker.C:
				w.tick(now)
			case d := <-w.drafted:
				w.finishRewrite(time.Now(), d)
			case <-j.stop:
				w.close(time.Now())
				return
			}
		}
	})
}

// Stats returns the present state.
func (j *Journal) Stats() Stats {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.stats
}

func (j *Journal) update(change func(*Stats)) {
	j.mu.Lock()
	defer j.mu.Unlock()
	change(&j.stats)
}

// Close rewrites the file from the source, if it follows one, and unlocks the folder.
func (j *Journal) Close() {
	close(j.stop)
	j.following.Wait()
	j.folder.Close()
}
