package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"

	"github.com/quotasync/quotasync/sync/wire"
)

// An Archive is the journal as an earlier run left it. Its buckets stay in the file until they are asked for, so
// a start neither waits for them all nor has them in memory twice. Claim and Entry are safe for concurrent use.
type Archive struct {
	journal *Journal
	// file is nil if there was none. This run appends beyond size.
	file *os.File
	size int64
	keys keyIndex
	// Holds are the entries of ids, in order.
	Holds []wire.JournalEntry
}

// index goes through the file once, and decodes only holds.
func (a *Archive) index() (findings, error) {
	info, err := a.file.Stat()
	if err != nil {
		return findings{}, err
	}
	a.size = info.Size()
	defer a.keys.settle()
	return scan(a.file, a.size, func(at int64, encoded []byte) error {
		if encoded[0] == recordStart {
			a.journal.records = append(a.journal.records, append([]byte(nil), encoded...))
			return errNoEntry
		}
		head, err := wire.PeekJournal(encoded)
		switch {
		case err != nil:
			return err
		case head.Hold:
			var entry wire.JournalEntry
			if err = entry.Decode(encoded); err == nil {
				a.Holds = append(a.Holds, entry)
			}
		case !head.Orphan:
			a.keys.put(head.Key, at)
		}
		return err
	})
}

// Claim returns the position of the last entry of a key's bucket, unless that lies beyond upTo or has been claimed.
func (a *Archive) Claim(key string, upTo int64) (at int64, found bool) { return a.keys.take(key, upTo) }

// Entry reads the entry at a position. It returns nil, and shows why in Stats, if it cannot.
func (a *Archive) Entry(at int64) *wire.JournalEntry {
	entry := new(wire.JournalEntry)
	encoded, err := a.frameAt(at)
	if err == nil {
		err = entry.Decode(encoded)
	}
	if err != nil {
		a.journal.noteDamage("an entry cannot be read: " + err.Error())
		return nil
	}
	return entry
}

func (a *Archive) frameAt(at int64) ([]byte, error) {
	frame := make([]byte, min(2*usualFrame, a.size-at))
	if _, err := a.file.ReadAt(frame, at); err != nil {
		return nil, err
	}
	if size := frameHead + int(binary.BigEndian.Uint32(frame)); size > len(frame) && size <= maxFrame {
		frame = make([]byte, size)
		if _, err := a.file.ReadAt(frame, at); err != nil {
			return nil, err
		}
	}
	encoded := firstFrame(frame)
	if encoded == nil {
		return nil, errors.New("it has changed since the start")
	}
	return encoded, nil
}

// Each gives use the good entries in order, and their positions. use must copy an entry to keep it.
func (a *Archive) Each(use func(at int64, entry *wire.JournalEntry)) error {
	if a.file == nil {
		return nil
	}
	var entry wire.JournalEntry
	found, err := scan(a.file, a.size, func(at int64, encoded []byte) error {
		if encoded[0] == recordStart {
			return errNoEntry
		}
		err := entry.Decode(encoded)
		if err == nil {
			use(at, &entry)
		}
		return err
	})
	if err != nil {
		a.journal.noteDamage(err.Error())
		return fmt.Errorf("read the journal: %w", err)
	}
	a.journal.update(func(s *Stats) { s.Restored = found.entries })
	if found.damaged > 0 {
		a.journal.noteDamage(found.damage(a.size))
	}
	return nil
}

// Close frees the file, if there was one.
func (a *Archive) Close() { a.file.Close() }
