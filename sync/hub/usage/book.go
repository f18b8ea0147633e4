package usage

import (
	"slices"
	"strings"
)

// An account is a total in a table.
type account struct {
	total
	book *book
	room *room
	// changedMS is the time of the oldest change that is not yet sent, if it is queued.
	changedMS int64
	// queued awaits a batch, flying an acknowledgement, and unsaved the journal. listed is among its room's spares.
	queued, flying, unsaved, listed bool
	// fresh means that the ledger has never acknowledged it, and so may need room for it.
	fresh bool
	// waiting counts its charges that await a verdict.
	waiting int32
}

func (a *account) acknowledged() bool { return !a.queued && !a.flying && a.waiting == 0 }

func (a *account) overflow() bool { return strings.HasSuffix(a.Key, overflowSuffix) }

// A queue has one rule's accounts that wait for a batch, oldest first. It is never empty.
type queue struct {
	room     *room
	accounts []*account
	// taken counts the accounts that have left it.
	taken   int
	arrears []arrear
}

// An arrear says that until so many accounts are taken, some hold usage from as long ago as sinceMS.
type arrear struct {
	until   int
	sinceMS int64
}

// holdBack keeps batches from vouching for any time after sinceMS, until all that is now queued is sent.
func (q *queue) holdBack(sinceMS int64) {
	q.arrears = append(q.arrears, arrear{q.taken + len(q.accounts), sinceMS})
}

// oldestMS returns the time of the oldest usage in the queue.
func (q *queue) oldestMS() int64 {
	q.arrears = slices.DeleteFunc(q.arrears, func(a arrear) bool { return a.until <= q.taken })
	oldest := q.accounts[0].changedMS
	for _, a := range q.arrears {
		oldest = min(oldest, a.sinceMS)
	}
	return oldest
}

// A receipt says what the ledger must still have of a run, unless it has lost data.
type receipt struct {
	// Acked is the last batch that it acknowledged, and Epoch the run's epoch then.
	Acked int64 `json:"acked,omitempty"`
	Epoch int64 `json:"epoch,omitempty"`
	// EndedMS is when it acknowledged the run's end, or 0 while it lacks anything.
	EndedMS int64 `json:"ended_ms,omitempty"`
}

// A book holds one run's accounts.
type book struct {
	run  Run
	days map[Day]map[string]*account
	// queues take turns to fill a batch, so that one rule's backlog holds up no other.
	queues []*queue
	// ended means that the run counts no more, and announced that the ledger may be waiting for it.
	ended, announced bool
	// incarnation rises whenever it forgets an account.
	incarnation int64

	// bundles hold the claims that wait. claimed is the number of the last claim, and judged of the last with a verdict.
	bundles         []*bundle
	claimed, judged int64

	receipt
	seq int64
	// flight is the one batch that awaits its acknowledgement, or nil.
	flight *flight
	sentMS int64
	// hurried has the next batch go without a pause, and requeuing holds it back.
	hurried, requeuing bool
}

func newBook(run Run) *book { return &book{run: run, days: map[Day]map[string]*account{}} }

// done reports whether the run has ended, and the ledger had all of it when last asked.
func (b *book) done() bool { return b.EndedMS != 0 }

func (b *book) newTotal(key string, day Day) total {
	return total{Key: key, Day: day, Incarnation: b.incarnation, Judged: b.judged}
}

func (b *book) open(t total, r *room) *account {
	if b.days[t.Day] == nil {
		b.days[t.Day] = map[string]*account{}
	}
	a := &account{total: t, book: b, room: r, fresh: true}
	b.days[t.Day][t.Key] = a
	r.size, r.fresh = r.size+1, r.fresh+1
	return a
}

func (b *book) enqueue(a *account, changedMS int64) {
	if a.queued {
		return
	}
	i := slices.IndexFunc(b.queues, func(q *queue) bool { return q.room == a.room })
	if i < 0 {
		i, b.queues = len(b.queues), append(b.queues, &queue{room: a.room})
	}
	a.queued, a.changedMS = true, changedMS
	b.queues[i].accounts = append(b.queues[i].accounts, a)
}

// dequeue takes the first account of the first queue, and sends that queue to the back.
func (b *book) dequeue() *account {
	q := b.queues[0]
	a := q.accounts[0]
	q.accounts[0], q.accounts, q.taken = nil, q.accounts[1:], q.taken+1
	b.queues = slices.Delete(b.queues, 0, 1)
	if len(q.accounts) > 0 {
		b.queues = append(b.queues, q)
	}
	a.queued = false
	return a
}

func (b *book) size() (accounts int) {
	for _, day := range b.days {
		accounts += len(day)
	}
	return accounts
}

func (b *book) waiting() (claims int) {
	for _, u := range b.bundles {
		claims += len(u.claims)
	}
	return claims
}

func (b *book) backlog() (accounts int) {
	for _, q := range b.queues {
		accounts += len(q.accounts)
	}
	if b.flight != nil {
		accounts += len(b.flight.accounts)
	}
	return accounts
}
