package usage

import (
	"cmp"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// flushEvery spaces a run's batches, unless it has a backlog. Each costs Redis a write for each busy bucket.
	flushEvery = 500 * time.Millisecond
	// idleEvery spaces the batches of a run that counts nothing. They only let a period become final.
	idleEvery = 5 * time.Second
	// ackTimeout is when a batch counts as lost.
	ackTimeout = 2 * time.Second
	// A batch stays within these. totalBytes bounds a total but for its key, whose bytes JSON may spell in six.
	batchTotals = 2000
	batchBytes  = 512 << 10
	totalBytes  = 128
	// countingLag is how long after an admission it may be added: a proxy's lease is counted when it ends.
	countingLag = 3 * time.Second
	// recheckEvery spaces the questions whether the ledger still has a run that is done, in case a loss went unannounced.
	recheckEvery = 10 * time.Minute
)

type flight struct {
	accounts []*account
	// endedMS is 0 unless the batch ends the run.
	endedMS int64
	// claims means that the batch has the first bundle.
	claims bool
}

// Due reports whether Flush would return a batch.
func (t *Table) Due(now time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.books, func(b *book) bool { return b.due(now) })
}

// Flush returns the encoded batches that are due. Losing one is harmless.
func (t *Table) Flush(now time.Time) (batches [][]byte) {
	var due []batch
	t.mu.Lock()
	for _, b := range t.books {
		if b.due(now) {
			due = append(due, b.send(now, t.own.run.Boot))
		}
	}
	t.mu.Unlock()
	for i := range due {
		batches = append(batches, bus.Encode(&due[i]))
	}
	return batches
}

func (b *book) due(now time.Time) bool {
	pause := idleEvery
	switch {
	case !b.announced || b.requeuing:
		return false
	case b.flight != nil:
		pause = ackTimeout
	case b.hurried || len(b.bundles) > 0 && b.bundles[0].full():
		return true
	case b.done():
		pause = recheckEvery
	case len(b.queues) > 0 || len(b.bundles) > 0:
		pause = flushEvery
	}
	return now.Sub(fromMillis(b.sentMS)).Abs() >= pause // a clock that was set back must not hold the next batch up
}

// send takes the totals of a batch that was lost, and then the oldest that wait of each rule in turn, and the oldest claims.
func (b *book) send(now time.Time, sender int64) batch {
	b.seq++
	out := batch{Sender: sender, Run: b.run, Seq: b.seq, Acked: b.Acked, Epoch: new(b.Epoch)}
	if b.done() && now.Sub(fromMillis(b.EndedMS)) > runMemory {
		out.Acked = 0 // the ledger may have forgotten the run, which is no loss
	}
	b.flight, b.sentMS = cmp.Or(b.flight, new(flight)), now.UnixMilli()
	size := 0
	take := func(a *account) {
		if sent := a.copy(); sent.Used != 0 || sent.Refunded != 0 { // or its only claims have lost
			sent.Judged = 0
			out.Totals = append(out.Totals, sent)
		}
		size += a.bytes()
	}
	for _, a := range b.flight.accounts {
		take(a)
	}
	for len(b.queues) > 0 && (b.queues[0].accounts[0].flying || len(out.Totals) < batchTotals && size < batchBytes) {
		a := b.dequeue()
		if !a.flying {
			take(a)
			b.flight.accounts = append(b.flight.accounts, a)
		}
		a.flying = true
	}

	b.hurried, b.flight.endedMS = len(b.queues) > 0, 0
	b.flight.claims = len(b.bundles) > 0
	if b.flight.claims {
		out.Claims = b.bundles[0].send()
	}
	if b.ended && !b.hurried && !b.flight.claims {
		b.flight.endedMS = cmp.Or(b.EndedMS, b.sentMS)
		out.ThroughMS, out.Ended = b.flight.endedMS, true
		return out
	}
	through := b.sentMS
	for _, q := range b.queues {
		through = min(through, q.oldestMS())
	}
	for _, u := range b.bundles {
		through = min(through, u.oldestMS)
	}
	out.ThroughMS = max(0, through-countingLag.Milliseconds())
	return out
}

// bytes bounds a total's size in JSON.
func (t *total) bytes() int {
	size := totalBytes + 6*len(t.Key)
	for i := range t.Parts {
		size += t.Parts[i].bytes()
	}
	return size
}

// Resync has each run ask at once whether the ledger has lost any of its totals.
func (t *Table) Resync() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hurry()
}

func (t *Table) hurry() {
	for _, b := range t.books {
		b.hurried = true
	}
}

// Hear applies an encoded acknowledgement. One that is late or repeated changes nothing.
func (t *Table) Hear(now time.Time, data []byte) error {
	var heard ack
	if err := bus.Decode(data, &heard); err != nil {
		return fmt.Errorf("read an acknowledgement of usage: %w", err)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	i := slices.IndexFunc(t.books, func(b *book) bool { return b.run.Boot == heard.Boot && b.flight != nil && b.seq == heard.Seq })
	if i < 0 {
		return nil
	}
	b := t.books[i]
	landed := b.flight
	b.flight = nil
	for _, a := range landed.accounts {
		a.flying = false
		a.stored()
		a.room.crowdedUntil = time.Time{}
	}
	for _, r := range t.rooms {
		if slices.Contains(heard.Crowded, r.rule) {
			r.crowdedUntil = now.Add(crowdedFor)
		}
	}
	t.credit = heard.Credit
	if landed.claims {
		t.hearVerdicts(now, b, &heard)
	}
	switch {
	case heard.Epoch != b.Epoch:
		t.sendAgain(b)
		b.receipt = receipt{Acked: heard.Seq, Epoch: heard.Epoch} // only now, or the journal could pair it with totals that were lost
		return nil
	case b.done(): // it only asked, which is no write that the ledger must keep
	case len(b.queues) > 0 || len(b.bundles) > 0:
		b.Acked = heard.Seq
	default:
		b.Acked, b.EndedMS = heard.Seq, landed.endedMS
	}
	t.forgetOld(b, now)
	return nil
}

// sendAgain queues all that a book holds, for a ledger that has lost data.
func (t *Table) sendAgain(b *book) {
	if b == t.own {
		t.hurry()
	}
	b.EndedMS, b.hurried, b.requeuing = 0, true, true
	visited := 0
	for _, day := range b.days {
		for _, a := range day {
			b.enqueue(a, 0)
			visited++
			t.giveWay(visited)
		}
	}
	b.requeuing = false
	for _, q := range b.queues {
		q.holdBack(0)
	}
}

// giveWay lets decisions and heartbeats have the lock now and then, during a walk that has come so far.
func (t *Table) giveWay(visited int) {
	if visited%batchTotals == 0 {
		t.mu.Unlock()
		runtime.Gosched()
		t.mu.Lock()
	}
}
