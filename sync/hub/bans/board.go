package bans

import (
	"fmt"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// maxBuckets bounds the bans of a board, and its counters. Beyond it, a new one displaces one at random.
	maxBuckets = 100_000
	// slots divide a ban's window. A denial counts for between nine and ten of them.
	slots = 10
	// A poll holds at most pollItems denials and as many bans, and pollBytes of keys. The rest wait for the next.
	pollItems = 500
	pollBytes = 80_000
	// sweepItems is how many bans and counters one Sweep checks for their end.
	sweepItems = 1000
	// staleAfter is how long without a poll makes unsent denials say nothing about the present, as in poll.lua.
	staleAfter = 2 * bucket.Second
)

type ban struct {
	from, until bucket.Micros
	by          string
}

// A counter is one bucket's recent denials at this agent.
type counter struct {
	key     string
	terms   bucket.Ban
	started bucket.Micros
	// counts[slot%slots] is the latest.
	slot   int64
	counts [slots]int64
	unsent int64
}

// add returns the denials within the window.
func (c *counter) add(now bucket.Micros, n int64) (sum int64) {
	slot := int64(now / (c.terms.Within / slots))
	for gone := c.slot + 1; gone <= min(slot, c.slot+slots); gone++ {
		c.counts[gone%slots] = 0
	}
	c.slot = max(c.slot, slot)
	c.counts[c.slot%slots] += n
	for _, count := range c.counts {
		sum += count
	}
	return sum
}

// A Board is one agent's bans, and its counts of denials. It is safe for concurrent use.
type Board struct {
	// OnReset, if set before the first poll, is told of each reset. It may be told of one again.
	OnReset func(Reset)

	boot int64

	mu       sync.RWMutex
	bans     map[string]ban
	counters map[string]*counter
	// unsent are the counters with news, and unshared the bans that the ledger has not confirmed.
	unsent      map[string]*counter
	unshared    map[string]bool
	seq, cursor int64
	polledAt    bucket.Micros
}

// NewBoard returns an empty board for the agent with this boot id.
func NewBoard(boot int64) *Board {
	return &Board{boot: boot, bans: map[string]ban{}, counters: map[string]*counter{}, unsent: map[string]*counter{}, unshared: map[string]bool{}}
}

// BannedUntil returns the end of a bucket's ban, or 0 if it has none.
func (b *Board) BannedUntil(now bucket.Micros, key []byte) bucket.Micros {
	b.mu.RLock()
	until := b.bans[string(key)].until
	b.mu.RUnlock()
	if until <= now {
		return 0
	}
	return until
}

// Deny counts denials. If this agent's alone are enough, it bans the bucket without waiting for the ledger.
func (b *Board) Deny(now bucket.Micros, key []byte, terms *bucket.Ban, n int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.counters[string(key)]
	if c == nil || !sameTerms(c.terms, *terms) {
		if c == nil && len(b.counters) >= maxBuckets {
			b.dropCounter(anyKey(b.counters))
		}
		c = &counter{key: string(key), terms: *terms, started: now}
		b.counters[c.key] = c
	}
	c.terms.By = terms.By
	if c.add(now, n) >= terms.After {
		b.setBan(c.key, ban{now, now + terms.For, terms.By})
		b.unshared[c.key] = true
		return
	}
	if b.unsent[c.key] != c {
		b.unsent[c.key], c.unsent = c, 0
	}
	c.unsent = min(c.unsent+n, terms.After)
}

// Counting reports whether a bucket has had a denial here that still counts towards a ban.
func (b *Board) Counting(now bucket.Micros, key []byte) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.counters[string(key)]
	return c != nil && c.add(now, 0) > 0
}

// sameTerms leaves out By, which an inherited counter may lack.
func sameTerms(a, b bucket.Ban) bool {
	return a.After == b.After && a.Within == b.Within && a.For == b.For
}

func anyKey[T any](items map[string]T) (key string) {
	for key = range items {
		break
	}
	return key
}

func (b *Board) setBan(key string, next ban) {
	if _, known := b.bans[key]; !known && len(b.bans) >= maxBuckets {
		b.dropBan(anyKey(b.bans))
	}
	b.bans[key] = next
	b.dropCounter(key)
}

func (b *Board) dropBan(key string) {
	delete(b.bans, key)
	delete(b.unshared, key)
}

func (b *Board) dropCounter(key string) {
	delete(b.counters, key)
	delete(b.unsent, key)
}

// Bans returns the number of buckets that are shut, or were until a moment ago.
func (b *Board) Bans() int {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.bans)
}

// Due reports whether the hub lacks denials or bans.
func (b *Board) Due(time.Time) bool {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return len(b.unsent)+len(b.unshared) > 0
}

// Flush returns a poll. Losing it loses only its denials.
func (b *Board) Flush(now time.Time) [][]byte {
	p := b.poll(bucket.Micros(now.UnixMicro()))
	return [][]byte{bus.Encode(&p)}
}

func (b *Board) poll(now bucket.Micros) poll {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.seq > 0 && now-b.polledAt > staleAfter {
		b.unsent = map[string]*counter{}
	}
	b.seq, b.polledAt = b.seq+1, now
	p, size := poll{Boot: b.boot, Seq: b.seq, SentMS: millis(now), Cursor: b.cursor}, 0
	for key := range b.unshared {
		p.Bans = append(p.Bans, order{Key: key, BannedMS: millis(b.bans[key].from), UntilMS: millis(b.bans[key].until), By: b.bans[key].by})
		size += len(key) + len(b.bans[key].by)
		if len(p.Bans) == pollItems || size > pollBytes/2 {
			break
		}
	}
	for key, c := range b.unsent {
		if count := min(c.unsent, c.add(now, 0)); count > 0 {
			p.Denials = append(p.Denials, denials{key, count, c.terms.After, millis(c.terms.Within), millis(c.terms.For), c.terms.By})
		}
		delete(b.unsent, key)
		size += len(key) + len(c.terms.By)
		if len(p.Denials) == pollItems || size > pollBytes {
			break
		}
	}
	return p
}

// Sweep frees some of what has ended. It relies on a map's iteration to start somewhere else each time.
func (b *Board) Sweep(now bucket.Micros) {
	b.mu.Lock()
	defer b.mu.Unlock()
	visited := 0
	for key, ban := range b.bans {
		if ban.until <= now {
			b.dropBan(key)
		}
		visited++
		if visited == sweepItems {
			break
		}
	}
	visited = 0
	for key, c := range b.counters {
		if c.add(now, 0) == 0 {
			b.dropCounter(key)
		}
		visited++
		if visited == sweepItems {
			break
		}
	}
}

// A Reset says that the ledger cleared a bucket.
type Reset struct {
	Key string
	At  bucket.Micros
}

// Resync has the board read the log from its start, and offer each of its bans until the log shows it.
func (b *Board) Resync() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resync()
}

func (b *Board) resync() {
	b.cursor = 0
	for key := range b.bans {
		b.unshared[key] = true
	}
}

// Hear applies the answer to a poll. Answers may be lost, repeated or reordered.
func (b *Board) Hear(now time.Time, data []byte) error {
	var heard news
	if err := bus.Decode(data, &heard); err != nil {
		return fmt.Errorf("read news of bans: %w", err)
	}
	for _, reset := range b.follow(bucket.Micros(now.UnixMicro()), &heard) {
		if b.OnReset != nil {
			b.OnReset(reset)
		}
	}
	return nil
}

func (b *Board) follow(now bucket.Micros, heard *news) (resets []Reset) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, key := range heard.Refused {
		delete(b.unshared, key)
	}
	switch {
	case heard.Cursor > b.cursor: // it was asked before a loss came to light
		return nil
	case heard.Cursor == b.cursor && heard.Head < b.cursor:
		b.resync()
		return nil
	case heard.Cursor == b.cursor && len(heard.Orders) == 0: // those up to the head have ended
		b.cursor = heard.Head
	}
	for _, o := range heard.Orders {
		if o.Seq <= b.cursor {
			continue
		}
		b.cursor = o.Seq
		if o.ResetMS != 0 {
			resets = append(resets, Reset{o.Key, micros(o.ResetMS)})
		} else {
			b.followBan(now, o)
		}
	}
	return resets
}

func (b *Board) followBan(now bucket.Micros, o order) {
	if millis(b.bans[o.Key].from) <= o.LiftedMS {
		b.dropBan(o.Key)
	}
	if c := b.counters[o.Key]; c != nil && millis(c.started) <= o.LiftedMS {
		b.dropCounter(o.Key)
	}
	if until := micros(o.UntilMS); until > now && o.UntilMS >= millis(b.bans[o.Key].until) {
		b.setBan(o.Key, ban{micros(o.BannedMS), until, o.By})
		delete(b.unshared, o.Key)
	}
}
