package ledger

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// An inactive account is there only to recognise a repeat of its last report. Once its run has called that
// batch final, no repeat will be made, and one that is still on its way is turned away by the heartbeat.
// The account can then go, so that a record's size depends on who uses it now.

const (
	// retiringPeriod is the shortest limit whose accounts are retired. Those of a shorter one soon go by themselves.
	retiringPeriod = 10 * bucket.Minute
	// retireAfter is how long a run must have been silent. No batch whose heartbeat is older opens an account.
	retireAfter = bucket.Second
	// restAfter is how long the account of a live run stays, since it is likely to be used again.
	restAfter = 10 * bucket.Minute
	// replayMemory is how long an account that another run spoke for awaits a repeat. After a loss of data the roster
	// may never hear that its run has ended, and each loss would add to the record for the rest of the month.
	replayMemory = 12 * bucket.Hour
	// lookAfter lets a run that is stopping fall silent before its accounts are looked at.
	lookAfter = retireAfter + 200*bucket.Millisecond
	// maxDormant bounds the accounts that wait for that. Beyond it they wait for their record's next report.
	maxDormant = 1 << 16
	// retiredAtOnce bounds a pulse's work, and the rest wait likewise.
	retiredAtOnce = 2048
)

func retires(limit *bucket.Limit) bool { return limit.Period >= retiringPeriod }

// neededFinal is the batch that must be final for the account to go. If a journal may still speak for it,
// or must, to give back what was set aside, then that is all of its run.
func (a *account) neededFinal(now bucket.Micros) int64 {
	if a.aside > 0 || a.replayedAt != 0 && now-a.replayedAt < replayMemory {
		return wire.MaxID
	}
	return a.seq
}

// A Dormant account takes no part in sharing.
type Dormant struct {
	Account     wire.AccountID
	NeededFinal int64
	Seen        bucket.Micros
}

// A Retiree is a dormant account of a bucket.
type Retiree struct {
	Key string
	Dormant
	listedAt bucket.Micros
}

// A Run is what the roster has of one start of an agent. A run that it has forgotten, which is zero, left nothing in doubt.
type Run struct {
	Final   int64
	HeardAt bucket.Micros
}

func (run Run) releases(now bucket.Micros, d *Dormant) bool {
	if run.HeardAt == 0 {
		return d.NeededFinal != wire.MaxID
	}
	return run.Final >= d.NeededFinal && (now-run.HeardAt > retireAfter || now-d.Seen > restAfter)
}

func (l *Ledger) listDormant(now bucket.Micros, key string, dormant []Dormant) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, d := range dormant[:min(len(dormant), maxDormant-len(l.dormant))] {
		l.dormant = append(l.dormant, Retiree{key, d, now})
	}
}

func (l *Ledger) dueDormant() (now bucket.Micros, due []Retiree) {
	l.mu.Lock()
	defer l.mu.Unlock()
	count := 0
	for count < len(l.dormant) && max(l.now-l.dormant[count].listedAt, l.dormant[count].listedAt-l.now) >= lookAfter { // or the clock was set back
		count++
	}
	due, l.dormant = l.dormant[:count:count], l.dormant[count:]
	return l.now, due
}

// Retire drops those of the accounts that recent verdicts showed dormant which nothing can speak for again. Call it at each pulse.
func (l *Ledger) Retire(ctx context.Context) error {
	now, due := l.dueDormant()
	if len(due) == 0 {
		return nil
	}
	boots := map[int64]bool{}
	for i := range due {
		boots[due[i].Account.Boot] = true
	}
	runs, err := l.store.Runs(ctx, slices.Collect(maps.Keys(boots)))
	if err == nil {
		due = slices.DeleteFunc(due, func(r Retiree) bool { return !runs[r.Account.Boot].releases(now, &r.Dormant) })
		err = l.store.Retire(ctx, due[:min(len(due), retiredAtOnce)])
	}
	if err != nil {
		return fmt.Errorf("retire accounts: %w", err)
	}
	return nil
}

// Retire implements Store.
func (m *Memory) Retire(_ context.Context, retirees []Retiree) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, retiree := range retirees {
		r := m.data.records[retiree.Key]
		if r == nil || m.clock() >= r.until {
			continue
		}
		if i := r.find(retiree.Account); i >= 0 && !r.accounts[i].active && r.accounts[i].neededFinal(m.clock()) == retiree.NeededFinal {
			r.accounts = slices.Delete(r.accounts, i, i+1)
			r.noticeAt = max(r.noticeAt, 1) // its region may still know the bucket, and must hear of a refund
		}
	}
	return nil
}

// Retire implements Store.
func (r *Redis) Retire(ctx context.Context, retirees []Retiree) error {
	p := plan{store: r, size: 1}
	for i, retiree := range retirees {
		p.add(i, retiree.Key, appendDoubles(nil, retiree.Account.Boot, retiree.Account.Incarnation, retiree.NeededFinal))
	}
	r.run(ctx, r.retire, p.calls)
	for _, c := range p.calls {
		if err := c.result.Err(); err != nil {
			return err
		}
	}
	return nil
}
