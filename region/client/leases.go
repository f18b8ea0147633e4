package client

import (
	"cmp"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The table follows shardCount x shardSlots keys. A new key displaces the quietest
	// of its shard. If all of those hold leases, it is put to the agent each time.
	shardCount = 512
	shardSlots = 8
	// maxKeyBytes bounds a busy key's copy of its attributes. A larger key never leases.
	maxKeyBytes = 4 << 10
	// sweepInterval is how long a finished lease may wait to be settled.
	sweepInterval = 10 * time.Millisecond
	// settlesPerCall keeps a call's replies within the socket's buffer.
	settlesPerCall = 256
)

// leases finds the busy keys, and obtains and settles their leases.
type leases struct {
	agent  *agent
	shards [shardCount]shard

	closing atomic.Bool
	wake    chan struct{}
	stop    chan struct{}
	stopped chan struct{}
}

type shard struct {
	mu sync.Mutex
	// hasBusy lets a sweep pass by without the lock.
	hasBusy atomic.Bool
	hashes  [shardSlots]uint64
	slots   [shardSlots]slot
}

type slot struct {
	demand demand
	busy   *busyKey // nil while the key is quiet
}

func newLeases(agent *agent) *leases {
	l := &leases{agent: agent, wake: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{})}
	go l.sweepWhileBusy()
	return l
}

// take counts a request, and decides it into answer if a lease or a recent denial covers it.
// Either way the caller must pass any ask to [leases.ask]. With neither, it checks with the agent.
func (l *leases) take(now time.Duration, cost int64, attributes []string, answer *Answer) (decided bool, ask *leaseRequest) {
	if cost < 1 {
		return false, nil
	}
	hash := uint64(cost)
	for i := 1; i < len(attributes); i += 2 { // keys that differ only in their names are rare
		hash = mix(hash, attributes[i])
	}
	s := &l.shards[hash%shardCount]
	s.mu.Lock()
	if slot := s.count(now, hash); slot != nil {
		decided, ask = l.useSlot(s, slot, now, cost, attributes, answer)
		if ask != nil {
			ask.shard = s
		}
	}
	s.mu.Unlock()
	return decided, ask
}

func (l *leases) useSlot(s *shard, slot *slot, now time.Duration, cost int64, attributes []string, answer *Answer) (decided bool, ask *leaseRequest) {
	isBusy := slot.demand.recent() >= busyCount
	if slot.busy == nil {
		if !isBusy || l.closing.Load() || l.agent.lost.Load() || !leasable(attributes) {
			return false, nil
		}
		slot.busy = newBusyKey(cost, attributes)
		s.hasBusy.Store(true)
		select {
		case l.wake <- struct{}{}:
		default:
		}
	}
	key := slot.busy
	if key.cost != cost || !slices.Equal(key.attributes, attributes) {
		return false, nil
	}
	decided = key.decide(now, answer)
	if (!decided || key.runsLow(now)) && isBusy && !key.asking && !l.closing.Load() && !l.agent.lost.Load() {
		ask = key.beginAsk(now, slot.demand.want(now))
	}
	return decided, ask
}

func leasable(attributes []string) bool {
	size := 0
	for _, text := range attributes {
		size += len(text)
	}
	return size <= maxKeyBytes && validate(attributes) == nil
}

func newBusyKey(cost int64, attributes []string) *busyKey {
	key := &busyKey{cost: cost, attributes: make([]string, len(attributes))}
	for i, text := range attributes {
		key.attributes[i] = strings.Clone(text) // it may be part of something large
	}
	return key
}

// count adds a request to a key's demand, and returns its slot, or nil if none is free.
func (s *shard) count(now time.Duration, hash uint64) *slot {
	i := slices.Index(s.hashes[:], hash)
	if i < 0 {
		i = s.quietest(now)
		if i < 0 {
			return nil
		}
		s.hashes[i], s.slots[i] = hash, slot{demand: demand{since: now}}
	}
	slot := &s.slots[i]
	slot.demand.advance(now)
	slot.demand.current++
	return slot
}

func (s *shard) quietest(now time.Duration) int {
	found, least := -1, int64(math.MaxInt64)
	for i := range s.slots {
		slot := &s.slots[i]
		slot.demand.advance(now)
		if slot.busy == nil && slot.demand.recent() < least {
			found, least = i, slot.demand.recent()
		}
	}
	return found
}

// renew asks for the next lease while the last one lasts. If it fails, the request that runs dry asks again.
func (l *leases) renew(request *leaseRequest) { _, _ = l.ask(request, false) }

// ask obtains a lease. awaited says that a request waits for the answer.
func (l *leases) ask(request *leaseRequest, awaited bool) (Answer, error) {
	answer, granted, err := l.agent.lease(request)
	request.shard.mu.Lock()
	defer request.shard.mu.Unlock()
	request.key.asking = false
	if err == nil {
		request.key.hear(request.at, clock(), answer, granted, awaited)
	}
	return answer, err
}

// sweepWhileBusy sleeps while no key is busy.
func (l *leases) sweepWhileBusy() {
	defer close(l.stopped)
	var due <-chan time.Time
	for {
		select {
		case <-l.stop:
			return
		case <-l.wake:
			if due == nil {
				due = time.After(sweepInterval)
			}
		case <-due:
			due = nil
			busy, _ := l.sweepAndSettle(clock()) // a failure is logged where it happens, and those leases count in full
			if busy {
				due = time.After(sweepInterval)
			}
		}
	}
}

// sweepAndSettle reports whether some key is still busy.
func (l *leases) sweepAndSettle(now time.Duration) (busy bool, _ error) {
	var finished []lease
	for i := range l.shards {
		if s := &l.shards[i]; s.hasBusy.Load() {
			finished = s.sweep(now, finished)
			busy = busy || s.hasBusy.Load()
		}
	}
	for chunk := range slices.Chunk(finished, settlesPerCall) {
		if err := l.agent.settle(chunk); err != nil {
			return busy, err
		}
	}
	return busy, nil
}

// sweep appends the leases that are over at now, and forgets the keys that have gone quiet.
func (s *shard) sweep(now time.Duration, finished []lease) []lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	hasBusy := false
	for i := range s.slots {
		slot := &s.slots[i]
		if slot.busy == nil {
			continue
		}
		slot.busy.retire(now)
		finished, slot.busy.finished = append(finished, slot.busy.finished...), nil
		demand := slot.demand
		demand.advance(now)
		if slot.busy.idle() && demand.recent() < busyCount {
			slot.busy = nil
		} else {
			hasBusy = true
		}
	}
	s.hasBusy.Store(hasBusy)
	return finished
}

// close settles every lease, including those still on their way.
func (l *leases) close() (err error) {
	l.closing.Store(true)
	close(l.stop)
	<-l.stopped
	for {
		busy, fault := l.sweepAndSettle(math.MaxInt64)
		err = cmp.Or(fault, err)
		if !busy {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}
