// Package room keeps Redis from filling, so that a rule that is flooded with keys exhausts only its own room.
//
// A rule may make records while what it holds is under a multiple of what is still free, as a switch shares
// its buffer among ports. So a flood always leaves room, a small rule always finds some, and the last of the
// memory stays free for commands. A [Policy] decides, and has no clock or connection:
//
//	policy := room.NewPolicy()
//	books.HasRoom, books.Watchers = policy.HasRoom, append(books.Watchers, policy.Watch)
//
//	samples := policy.Flush() // add them to the tally that workers share, and then read Redis
//	policy.Measure(now, room.Reading{Used: used, Budget: maxmemory, Held: tally})
//
// In a worker, a [Keeper] makes those readings, and sheds records when room is needed.
package room

import (
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// A rule may hold this many times what is free below the ceiling. Strict rules, quotas of over a day and
	// metered usage have the higher multiple, so even a large one has room beside a flood on another rule.
	commonMultiple, preciousMultiple = 4, 12

	// recordOverhead is what Redis takes for a typical record, beside the bucket's key.
	recordOverhead = 256
	// A record outlives its usage by these spans, as in lua/ledger.
	grace, sharedGrace = 10 * bucket.Second, 60 * bucket.Second

	// claimLife outlasts any batch. A claim that is older was in one that failed.
	claimLife = 3*time.Second + readEvery
	// maxHoldings bounds the rules that are told apart. Further ones share the holding of otherRules.
	maxHoldings = 4096
	otherRules  = "(other)"
)

// A Kind is one of the things that a rule makes in Redis. Each has a room of its own.
type Kind string

// The kinds. The tally stores their names.
const (
	Buckets Kind = "buckets"
	// Bans include the counts of denials that lead to them.
	Bans Kind = "bans"
)

// A Holder is one kind of one rule. Rule is spelt as in a bucket's key.
type Holder struct {
	Kind Kind
	Rule string
}

// growth is the bytes that this worker adds to one primary, until a reading includes them.
type growth struct {
	// claimed may be written by batches that are at Redis. made were written since the last Flush, and flushed before.
	claimed, made, flushed int64
}

func (g *growth) sum() int64 { return g.claimed + g.made + g.flushed }

type holding struct {
	Holder
	growth
	// held is as of the last reading, over all primaries.
	held     int64
	multiple int64
	refusals int64
	// shed means that it has lost records since it last made one.
	shed bool
	// askedAt is when it last made something or was refused, and settledAt when a report last reached one of its records.
	askedAt, refusedAt, settledAt time.Time
}

// A claim sets bytes aside for a report, until its verdict says whether it made a record.
type claim struct {
	holding *holding
	bytes   int64
	at      time.Time
}

// A Policy decides what may be made in Redis. Until a reading has a budget, everything may.
// It is safe for concurrent use.
type Policy struct {
	mu sync.Mutex
	// now is the time of the last reading.
	now      time.Time
	reading  Reading
	total    growth
	holdings map[Holder]*holding
	claims   map[*wire.Report]claim
	samples  map[Sample]bucket.Micros
	// pinchedAt is when MayGrow last refused.
	pinchedAt time.Time
	known     knownRules
}

// NewPolicy returns one that has had no reading.
func NewPolicy() *Policy {
	return &Policy{holdings: map[Holder]*holding{}, claims: map[*wire.Report]claim{}, samples: map[Sample]bucket.Micros{}}
}

// HasRoom is a ledger's: it reports whether a report may make a record. Watch must then be shown the verdict.
func (p *Policy) HasRoom(report *wire.Report) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading.Budget == 0 {
		return true
	}
	h := p.holdingOf(Buckets, report.Key)
	h.multiple = commonMultiple
	if report.Flags.Has(wire.Strict) || report.Limit.Period > bucket.Day {
		h.multiple = preciousMultiple
	}
	bytes := recordSize(report.Key) / p.spread(Buckets)
	// Agents may still report what a removed rule was refused, which must not take the room that is shed.
	if bytes > p.roomOf(h) || h.shed && p.removed(h.Rule) {
		return false
	}
	// Consumption that the ledger has confirmed is in a record, unless Redis lost it.
	if report.Known == 0 || report.Flags.Has(wire.Restoring) {
		p.release(report)
		p.claims[report] = claim{h, bytes, p.now}
		h.claimed += bytes
		p.total.claimed += bytes
	}
	return true
}

// Watch is a ledger's watcher: it counts the records that a round made, and those that it was refused.
func (p *Policy) Watch(round *ledger.Round, verdicts []ledger.Verdict) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading.Budget == 0 {
		return
	}
	for i := range verdicts {
		report, v := &round.Batch.Reports[i], &verdicts[i]
		p.release(report)
		h := p.holdingOf(Buckets, report.Key)
		switch v.Grant.Status {
		case wire.Refused:
			p.refuse(h)
		case wire.Settled:
			h.settledAt = p.now
			if v.Created {
				p.grow(h, recordSize(report.Key))
			}
			until := v.Grant.View.At + v.FullIn + grace
			if !v.Grant.Alone {
				until += sharedGrace - grace
			}
			p.sample(h.Holder, report.Key, recordSize(report.Key), until)
		}
	}
}

// MayBan reports whether the rule of a bucket has room for a ban of it, or for a count of its denials.
// If so, that counts as made, and NoteBan or NoteDenials must say for how long.
func (p *Policy) MayBan(key string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading.Budget == 0 {
		return true
	}
	h := p.holdingOf(Bans, key)
	if banSize(key) > p.roomOf(h) {
		p.refuse(h)
		return false
	}
	p.grow(h, banSize(key))
	return true
}

// NoteBan says until when, by Redis's clock, a bucket has a ban. A repeat counts once.
func (p *Policy) NoteBan(key string, until bucket.Micros) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sample(Holder{Bans, bucket.RuleOfKey(key)}, key, banSize(key), until)
}

// NoteDenials is NoteBan for a count of denials.
func (p *Policy) NoteDenials(key string, until bucket.Micros) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sample(Holder{Bans, bucket.RuleOfKey(key)}, "denials:"+key, recordSize(key), until)
}

// MayGrow reports whether something that holds so many bytes, on one primary, may take more. If so, they
// count as taken until the next reading. It is for a store that knows its own size, such as metered usage.
func (p *Policy) MayGrow(held, more int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading.Budget == 0 {
		return true
	}
	if more > p.roomFor(held, preciousMultiple) {
		p.pinchedAt = p.now
		return false
	}
	p.total.made += more
	return true
}

// Free returns the bytes that a new store could take over all workers, or false if there is no bound.
func (p *Policy) Free() (bytes int64, bounded bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reading.Budget == 0 {
		return 0, false
	}
	return max(0, p.roomFor(0, preciousMultiple)*p.reading.Workers), true
}

func recordSize(key string) int64 { return recordOverhead + int64(len(key)) }

// banSize allows for a field of a hash and members of two sorted sets, which have the key four times.
func banSize(key string) int64 { return 400 + 4*int64(len(key)) }

// spread is the number of primaries that share a kind.
func (p *Policy) spread(kind Kind) int64 {
	if kind == Buckets {
		return p.reading.Primaries
	}
	return 1
}

func (p *Policy) roomOf(h *holding) int64 {
	return p.roomFor(h.held/p.spread(h.Kind)+p.reading.Workers*h.sum(), h.multiple)
}

// roomFor returns the bytes that this worker may add to something that holds so many on the fullest primary.
// NATS deals batches evenly, so each worker is taken to add as much as this one between readings.
func (p *Policy) roomFor(held, multiple int64) int64 {
	r := &p.reading
	used := r.Used + r.Workers*p.total.sum()
	belowCeiling := (multiple*(r.ceiling()-used) - held) / (multiple + 1)
	belowBrim := (r.brim() - used - held) / 2
	return max(belowCeiling, belowBrim) / r.Workers
}

func (p *Policy) holdingOf(kind Kind, key string) *holding {
	return p.holding(Holder{kind, bucket.RuleOfKey(key)})
}

func (p *Policy) holding(holder Holder) *holding {
	h := p.holdings[holder]
	if h == nil && len(p.holdings) >= maxHoldings {
		holder.Rule = otherRules
		h = p.holdings[holder]
	}
	if h == nil {
		h = &holding{Holder: holder, multiple: commonMultiple}
		p.holdings[holder] = h
	}
	return h
}

func (p *Policy) release(report *wire.Report) {
	if c, found := p.claims[report]; found {
		c.holding.claimed -= c.bytes
		p.total.claimed -= c.bytes
		delete(p.claims, report)
	}
}

func (p *Policy) grow(h *holding, size int64) {
	bytes := size / p.spread(h.Kind)
	h.made += bytes
	p.total.made += bytes
	h.askedAt, h.shed = p.now, false
}

func (p *Policy) refuse(h *holding) {
	h.refusals++
	h.askedAt, h.refusedAt = p.now, p.now
}
