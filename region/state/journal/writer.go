package journal

import (
	"errors"
	"os"
	"time"

	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// The file is rewritten once it has twice the size of its last rewrite, plus slack.
	slack = 4 << 20
	// retryDelay is the pause after a failed rewrite, which costs a walk over every key.
	retryDelay = 5 * time.Second
	// maxCarried bounds the changes kept for a rewrite in progress. At the bound, appends wait for it.
	maxCarried = 64 << 20
)

// A writer appends changes to the file, and now and then replaces it with a fresh one. Appends
// go on during a rewrite, so a crash loses no more when there are many keys.
type writer struct {
	journal *Journal
	source  Source
	// file is nil until there is one to append to.
	file *os.File
	size int64
	// rewriteAt is the size at which a rewrite is due: 0 at first, and after a lost write.
	rewriteAt int64
	retryAt   time.Time
	failing   bool

	// drafted is nil unless a rewrite is in progress. carried holds the changes since it began.
	drafted chan draft
	carried []byte
}

// A draft is the file that will replace the journal.
type draft struct {
	file *os.File
	size int64
	err  error
}

func newWriter(j *Journal, source Source) *writer {
	w := &writer{journal: j, source: source}
	if j.appendable {
		// On failure the first rewrite makes a file, or reports why it cannot.
		if info, err := os.Stat(j.path); err == nil {
			w.setSize(info.Size())
			w.file, _ = os.OpenFile(j.path, os.O_WRONLY, 0)
		}
	}
	w.startRewrite()
	return w
}

func (w *writer) tick(now time.Time) {
	if len(w.carried) < maxCarried {
		w.appendChanges()
	}
	if w.drafted == nil && w.size >= w.rewriteAt && !now.Before(w.retryAt) {
		w.startRewrite()
	}
}

func (w *writer) appendChanges() {
	frames := appendFrames(nil, w.source.Changes())
	w.source.Records.Changes(func(records [][]byte) { frames = appendRecords(frames, records) })
	if w.drafted != nil {
		w.carried = append(w.carried, frames...)
	}
	if len(frames) == 0 || w.file == nil {
		return
	}
	if _, err := w.file.WriteAt(frames, w.size); err != nil {
		_ = w.file.Truncate(w.size) // if this fails too, the next start reports a torn entry
		w.fail(err)
		return
	}
	w.setSize(w.size + int64(len(frames)))
	if err := w.file.Sync(); err != nil {
		w.fail(err)
	}
}

func (w *writer) startRewrite() {
	if w.source.Partial != nil && w.source.Partial() {
		return
	}
	drafted := make(chan draft, 1)
	w.drafted = drafted
	go func() {
		var d draft
		// A fixed name, so that crashes leave at most one draft behind.
		d.file, d.err = os.OpenFile(w.journal.path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if d.err == nil {
			frames := []byte(header)
			d.write(frames)
			w.source.All(func(entries []wire.JournalEntry) {
				frames = appendFrames(frames[:0], entries)
				d.write(frames)
			})
			w.source.Records.All(func(records [][]byte) { d.write(appendRecords(frames[:0], records)) })
			d.then(d.file.Sync)
		}
		drafted <- d
	}()
}

func (d *draft) write(data []byte) {
	d.then(func() error {
		written, err := d.file.Write(data)
		d.size += int64(written)
		return err
	})
}

// then takes a step unless an earlier one failed.
func (d *draft) then(step func() error) {
	if d.err == nil {
		d.err = step()
	}
}

func (w *writer) finishRewrite(now time.Time, d draft) {
	// A carried entry may be older than the draft's, but then a newer one is among the changes.
	w.appendChanges()
	d.write(w.carried)
	w.drafted, w.carried = nil, nil
	d.then(d.file.Sync)
	d.then(func() error { return os.Rename(w.journal.path+".new", w.journal.path) })
	if d.err == nil {
		w.file.Close()
		w.file, w.rewriteAt = d.file, 2*d.size+slack
		w.setSize(d.size)
	} else if d.file != nil {
		d.file.Close()
		os.Remove(d.file.Name())
	}
	// Some file systems cannot sync a folder.
	d.then(w.journal.folder.Sync)
	if d.err != nil && !errors.Is(d.err, errors.ErrUnsupported) {
		w.retryAt = now.Add(retryDelay)
		w.fail(d.err)
		return
	}
	if w.failing {
		w.failing = false
		w.journal.log.Info("the journal is being written again")
		w.journal.update(func(s *Stats) { s.Error = "" })
	}
}

func (w *writer) close(now time.Time) {
	if w.drafted != nil {
		w.finishRewrite(now, <-w.drafted)
	}
	w.appendChanges() // in case the disk has no room for a draft, or the stop is cut short
	w.startRewrite()
	if w.drafted != nil {
		w.finishRewrite(now, <-w.drafted)
	}
	w.file.Close()
}

func (w *writer) setSize(size int64) {
	w.size = size
	w.journal.update(func(s *Stats) { s.Bytes = size })
}

// fail notes that the file lacks something, which only a rewrite can make good.
func (w *writer) fail(err error) {
	if !w.failing {
		w.journal.log.Error("cannot write the journal; decisions go on, but a restart would forget usage", "error", err)
	}
	w.failing, w.rewriteAt = true, 0
	w.journal.update(func(s *Stats) { s.WriteErrors, s.Error = s.WriteErrors+1, err.Error() })
}
