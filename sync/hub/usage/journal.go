package usage

import (
	"fmt"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// recordBytes, and one more total however long its key, keep a record within a journal's frame.
	recordBytes = 32 << 10
	// recordsAtOnce are emitted together, as each call costs a write.
	recordsAtOnce = 32
)

// A record is a run, and some of its totals, in the journal. Records merge in any order.
//
// The first release knows only Run and Totals. It skips the rest, and so can still start on this journal.
type record struct {
	bus.Header
	Run Run `json:"run"`
	// The ledger may lack Totals. It has Kept, unless it has lost what the receipt says.
	Totals []total `json:"totals,omitempty"`
	Kept   []total `json:"kept,omitempty"`
	receipt
	// Claims wait for a verdict, unless their number is at most the Judged of any record.
	Claims []savedClaim `json:"claims,omitempty"`
	Judged int64        `json:"judged,omitempty"`
	// Incarnation is the book's, for the accounts that refunds open.
	Incarnation int64 `json:"incarnation,omitempty"`
}

// emit gives a record out in small ones.
func (r record) emit(emit func([][]byte)) {
	var records [][]byte
	for more := true; more; {
		part := record{Run: r.Run, receipt: r.receipt, Incarnation: r.Incarnation}
		switch {
		case len(r.Claims) > 0:
			part.Claims, r.Claims = cutRecord(r.Claims, (*savedClaim).bytes)
		case len(r.Totals) > 0:
			part.Totals, r.Totals = cutRecord(r.Totals, (*total).bytes)
		default:
			part.Kept, r.Kept = cutRecord(r.Kept, (*total).bytes)
		}
		more = len(r.Claims)+len(r.Totals)+len(r.Kept) > 0
		if !more {
			part.Judged = r.Judged // last, or a torn write could drop claims whose totals it lacks
		}
		records = append(records, bus.Encode(&part))
		if !more || len(records) == recordsAtOnce {
			emit(records)
			records = nil
		}
	}
}

func cutRecord[T any](items []T, bytes func(*T) int) (few, rest []T) {
	n := 0
	for size := 0; n < len(items) && size < recordBytes; n++ {
		size += bytes(&items[n])
	}
	return items[:n], items[n:]
}

func (b *book) record() record {
	if b.claimed == 0 {
		return record{Run: b.run}
	}
	return record{Run: b.run, Judged: b.judged, Incarnation: b.incarnation}
}

// Changes emits records of what has changed since it was last called. Only one goroutine may call it.
func (t *Table) Changes(emit func([][]byte)) {
	t.savedClaims = t.emitClaims(t.own, t.savedClaims, emit)
	t.mu.Lock()
	changed := t.own.record()
	for _, a := range t.unsaved {
		a.unsaved, changed.Totals = false, append(changed.Totals, a.copy())
	}
	news := len(changed.Totals) > 0 || t.own.announced && !t.runSaved
	t.unsaved, t.runSaved = nil, t.own.announced
	t.mu.Unlock()
	if news {
		changed.emit(emit)
	}
}

// All emits records of all that the ledger lacks, and of what is kept in case it loses data. The oldest run comes first.
func (t *Table) All(emit func([][]byte)) {
	t.mu.Lock()
	books := append(slices.Clone(t.books[1:]), t.own)
	t.mu.Unlock()
	for _, b := range books {
		t.emitClaims(b, 0, emit)
		if r, announced := t.recordOf(b); announced {
			r.emit(emit)
		}
	}
}

func (t *Table) recordOf(b *book) (r record, announced bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r = b.record()
	r.receipt = b.receipt
	for _, day := range b.days {
		for _, a := range day {
			if a.acknowledged() {
				r.Kept = append(r.Kept, a.copy())
			} else {
				r.Totals = append(r.Totals, a.copy())
			}
			t.giveWay(len(r.Kept) + len(r.Totals))
		}
	}
	// The receipt has the epoch from before the walk and the batch from after it, so that it misses no loss.
	r.Acked = b.Acked
	return r, b.announced
}

// Restore takes over the runs in a journal's records, to report them under their own names and end them. Of what
// the ledger had, it only asks whether that is still there. It uses every record that it can read, and returns the
// fault of the last that it cannot.
func (t *Table) Restore(records [][]byte) (err error) {
	claims := map[*book][]savedClaim{}
	for _, data := range records {
		var r record
		if fault := bus.Decode(data, &r); fault != nil {
			err = fmt.Errorf("read a record of usage: %w", fault)
			continue
		}
		b := t.restore(&r)
		claims[b] = append(claims[b], r.Claims...)
	}
	for b, saved := range claims {
		t.restoreClaims(b, saved)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for b := range claims {
		b.requeuing = false
	}
	return err
}

// restore holds the run's batches back, since one that left now would end it with only some of its totals.
func (t *Table) restore(r *record) *book {
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.books, func(b *book) bool { return b.run.Boot == r.Run.Boot })
	if i < 0 {
		i, t.books = len(t.books), append(t.books, newBook(r.Run))
	}
	b := t.books[i]
	if b.Acked == 0 {
		b.receipt = r.receipt
	}
	// Batches are numbered on from this run's start, so above any that another sent since the record was written.
	b.seq = max(b.seq, r.Acked, t.own.run.StartedMS)
	b.ended, b.announced, b.hurried, b.requeuing = true, true, true, true
	b.judged, b.incarnation = max(b.judged, r.Judged), max(b.incarnation, r.Incarnation)
	for _, saved := range r.Totals {
		if a := t.merge(b, saved); a != nil {
			b.enqueue(a, 0)
		}
	}
	for _, saved := range r.Kept {
		switch a := t.merge(b, saved); {
		case a == nil:
		case r.Epoch == b.Epoch && r.Acked <= b.Acked:
			a.stored()
		default: // the book's receipt does not cover it
			b.enqueue(a, 0)
		}
	}
	if len(b.queues) > 0 {
		b.EndedMS = 0
	}
	return b
}

// merge returns the account of a saved total, or nil if the book knew as much.
func (t *Table) merge(b *book, saved total) *account {
	a := b.days[saved.Day][saved.Key]
	switch {
	case a == nil:
		return b.open(saved, t.roomOf([]byte(bucket.RuleOfKey(saved.Key))))
	case saved.Incarnation > a.Incarnation: // the ledger has the older one
		a.total = saved
	case saved.Incarnation < a.Incarnation:
		return nil
	default:
		grew := a.mergeParts(saved.Parts)
		if !grew && saved.Used <= a.Used && saved.Refunded <= a.Refunded && saved.Judged <= a.Judged {
			return nil
		}
		a.Used, a.Refunded, a.Judged = max(a.Used, saved.Used), max(a.Refunded, saved.Refunded), max(a.Judged, saved.Judged)
	}
	return a
}
