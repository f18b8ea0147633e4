package doortest

import (
	"bytes"
	"slices"
	"sync"

	"github.com/quotasync/quotasync/bucket"
)

// Now is the time at which Buckets stand still: noon UTC on 1 January 2030.
const Now = 1_893_499_200 * bucket.Second

// Buckets is a plain limiter whose clock stands still. Requests with a strict
// claim wait until the test releases them.
type Buckets struct {
	mu      sync.Mutex
	states  map[string]*bucket.State
	waiting []waiter
	leases  map[uint64][]reservation
	lastID  uint64
	denied  int64
}

type reservation struct {
	state *bucket.State
	cost  bucket.Milli
	units int64
}

type waiter struct {
	request *bucket.Request
	done    func()
}

// NewBuckets returns buckets that are all full.
func NewBuckets() *Buckets {
	return &Buckets{states: map[string]*bucket.State{}, leases: map[uint64][]reservation{}}
}

// Decide implements door.Buckets.
func (b *Buckets) Decide(r *bucket.Request, done func()) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range r.Claims {
		if r.Claims[i].Policy.Strict {
			b.waiting = append(b.waiting, waiter{r, done})
			return false
		}
	}
	b.decide(r)
	return true
}

// Warm implements door.Buckets.
func (*Buckets) Warm([]*bucket.Request) {}

// countWaiting counts the requests that are not yet released.
func (b *Buckets) countWaiting() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.waiting)
}

// Release decides the waiting requests with a key that ends in suffix. "" releases all.
func (b *Buckets) Release(suffix string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = slices.DeleteFunc(b.waiting, func(w waiter) bool {
		if !slices.ContainsFunc(w.request.Claims, func(c bucket.Claim) bool { return bytes.HasSuffix(c.Key, []byte(suffix)) }) {
			return false
		}
		b.decide(w.request)
		w.done()
		return true
	})
}

func (b *Buckets) state(claim *bucket.Claim) *bucket.State {
	state := b.states[string(claim.Key)]
	if state == nil {
		state = new(bucket.State)
		state.Advance(&claim.Policy.Limit, Now)
		b.states[string(claim.Key)] = state
	}
	return state
}

func (b *Buckets) decide(r *bucket.Request) {
	r.Allowed, b.denied = true, b.denied+r.Denied
	units := max(r.Want, 1)
	for i := range r.Claims {
		claim := &r.Claims[i]
		state, limit := b.state(claim), &claim.Policy.Limit
		claim.Outcome = bucket.Outcome{}
		switch {
		case r.Force || claim.Cost <= 0:
			continue
		case claim.Cost > limit.Burst:
			claim.Outcome.Reason = bucket.ReasonCostTooLarge
		case claim.Cost.Milli() > state.Available(limit):
			claim.Outcome.Reason = bucket.ReasonLimit
		default:
			units = min(units, int64(state.Available(limit)/claim.Cost.Milli()))
			continue
		}
		claim.Outcome.RetryAfter = state.Wait(limit, Now, claim.Cost.Milli())
		r.Allowed = r.Allowed && claim.Role == bucket.Shadow
	}
	for i := range r.Claims {
		claim := &r.Claims[i]
		state, limit := b.state(claim), &claim.Policy.Limit
		if r.Allowed && claim.Outcome.Reason == bucket.ReasonNone {
			state.Spend(limit, Now, claim.Cost.Milli()*bucket.Milli(units))
			state.Refund(-claim.Cost.Milli())
		}
		claim.Outcome.Remaining, claim.Outcome.Reset = state.Available(limit).Floor(), state.Reset(limit, Now)
	}
	if r.Allowed && r.Want > 0 {
		b.lastID++
		r.Lease = bucket.Lease{ID: b.lastID, Units: units, TTL: 100*bucket.Millisecond - 1}
		for _, claim := range r.Claims {
			b.leases[b.lastID] = append(b.leases[b.lastID], reservation{b.state(&claim), claim.Cost.Milli(), units})
		}
	}
}

// Settle implements door.Buckets.
func (b *Buckets) Settle(lease uint64, used, denied int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	reservations, open := b.leases[lease]
	delete(b.leases, lease)
	b.denied += denied
	for _, r := range reservations {
		r.state.Refund(r.cost * bucket.Milli(r.units-used))
	}
	return open
}

// Denied sums the denials that leases' takers reported.
func (b *Buckets) Denied() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.denied
}
