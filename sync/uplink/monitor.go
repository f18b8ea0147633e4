// Package uplink is an agent's one periodic channel to the hub: a batch goes up, and a reply comes down.
//
// Beside its reports on buckets, a batch carries the agent's entry in the roster, its denials and its metered
// usage. Beside its grants, a reply says whether the agent's rules are current, and whether Redis has lost data.
//
// Two parts are pure, and run in the simulator. A [Monitor] paces heartbeats, and derives the round trip,
// the ledger's clock and whether there is an outage. A [Client] loads batches and passes news on.
// A [Conn] carries it all over NATS.
package uplink

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// errorSeconds is the span over which the share of failed flushes is taken.
	errorSeconds = 10
	// fewestFlushes keeps one early failure from counting as a high error rate.
	fewestFlushes = 10
	// assumedRoundTrip stands in until one is measured.
	assumedRoundTrip = 100 * bucket.Millisecond
)

// A State is how an agent stands with the ledger.
type State string

// The states. An agent without NATS is its own ledger, and so embedded.
const (
	Connected   State = "connected"
	Unreachable State = "unreachable"
	Embedded    State = "embedded"
)

// A Link is what an agent knows of its ledger. It never changes once shared.
type Link struct {
	// Attached is false for an agent that runs alone.
	Attached bool
	// Heard is false until the ledger first replies.
	Heard bool
	// OutageAt is when an outage begins, unless a reply comes first.
	OutageAt bucket.Micros
	// Recoveries counts the silences that a reply has ended, so that one who looks only now and then misses none.
	Recoveries int64
	// Offset turns the agent's monotonic time into the ledger's Unix time.
	Offset    bucket.Micros
	RoundTrip bucket.Micros
	// Weight is the region's share of a limit during an outage.
	Weight bucket.Share
}

// Thresholds say when an outage begins.
type Thresholds struct {
	// After is the time without a reply.
	After bucket.Micros
	// ErrorRate is the share of flushes that failed in the last ten seconds, or 0 to ignore it.
	ErrorRate bucket.Share
}

// A Monitor follows the state of the link. The caller provides the locking.
type Monitor struct {
	region     string
	thresholds Thresholds
	link       Link
	// silentAt is when the replies so far stop holding off an outage.
	silentAt bucket.Micros
	ackedSeq int64
	epoch    int64
	// heardAt is the ledger's time in the reply that epoch and regions come from.
	heardAt bucket.Micros

	// sentAt is when the latest batch left, and answeredAt the latest that was answered.
	sentAt, answeredAt bucket.Micros
	// distance is the round trip without queues: the shortest of late.
	distance bucket.Micros
	// busyUntil is when the agent will count as idle, if it reports nothing more.
	busyUntil bucket.Micros

	weights map[string]int
	weight  bucket.Share
	regions []wire.Region
	// gossiped are the regions that gossip has shown since the last reply. A
	// partition looks like a smaller fleet, so only the ledger can remove one.
	gossiped, visible []string

	tallies [errorSeconds]tally
}

// tally counts the flushes that ended in one second.
type tally struct{ second, all, failed int64 }

// NewMonitor starts at now. attached is false for an agent with no ledger.
func NewMonitor(now bucket.Micros, region string, attached bool, thresholds Thresholds) *Monitor {
	m := &Monitor{
		region: region, thresholds: thresholds, silentAt: now + thresholds.After, answeredAt: now, distance: assumedRoundTrip,
		link: Link{Attached: attached, RoundTrip: assumedRoundTrip},
	}
	m.reweigh()
	return m
}

// Link returns the state of the link at now.
func (m *Monitor) Link(now bucket.Micros) *Link {
	link := m.link
	link.OutageAt = m.silentAt
	if m.failing(now) {
		link.OutageAt = 0
	}
	return &link
}

// Silent reports whether replies have been missing for long enough to make an outage.
func (m *Monitor) Silent(now bucket.Micros) bool { return now >= m.silentAt }

// SetHostTime gives the host's Unix time at now. It counts only until the ledger's is known.
func (m *Monitor) SetHostTime(now, wall bucket.Micros) {
	if !m.link.Heard {
		m.link.Offset = wall - now
	}
}

// Stamp fills in a batch's header, but for its boot id and sequence number.
func (m *Monitor) Stamp(now bucket.Micros, batch *wire.Batch) {
	batch.Region, batch.Weight, batch.AckedSeq = m.region, m.Weight(), m.ackedSeq
	if m.link.Heard {
		batch.SentAt = now + m.link.Offset
	}
	if len(batch.Reports) > 0 {
		m.busyUntil = now + idleAfter
	}
	m.sentAt, batch.Cargo = now, &wire.Cargo{Idle: m.idle(now)}
}

// Hear takes the reply to a batch that left at sent. It reports whether the ledger has lost data.
func (m *Monitor) Hear(now, sent bucket.Micros, reply *wire.Reply) (lost bool) {
	m.answeredAt = max(m.answeredAt, sent)
	var held bucket.Micros
	if reply.News != nil {
		held = min(reply.News.Held, now-sent)
	}
	roundTrip := now - sent - held
	m.distance = min(m.distance+distanceCreep, roundTrip)
	if m.link.Heard {
		roundTrip = (7*m.link.RoundTrip + roundTrip) / 8
	}
	m.link.RoundTrip = roundTrip
	wasSilent := m.Silent(now)
	// A reply that took longer than a lease lives is no better than none.
	m.silentAt = max(m.silentAt, min(now+m.thresholds.After, sent+max(m.thresholds.After, wire.LeaseTTL)))
	if !m.link.Heard && now-sent >= max(m.thresholds.After, wire.LeaseTTL) {
		m.silentAt = now
	}
	if wasSilent && !m.Silent(now) {
		m.link.Recoveries++
	}

	if reply.Seq > m.ackedSeq || reply.Now > m.heardAt {
		// The ledger read its clock between the end of its wait and now. An estimate that fits is left alone.
		if low, high := reply.Now-now, reply.Now-sent-held; m.link.Offset < low || m.link.Offset > high {
			m.link.Offset = (low + high) / 2
		}
		lost = m.link.Heard && reply.Epoch != m.epoch
		m.ackedSeq, m.epoch, m.heardAt = max(m.ackedSeq, reply.Seq), reply.Epoch, reply.Now
		m.setRegions(reply.Regions)
	}
	m.link.Heard = true
	return lost
}

// Count records how a flush ended.
func (m *Monitor) Count(now bucket.Micros, failed bool) {
	second := int64(now / bucket.Second)
	t := &m.tallies[second%errorSeconds]
	if t.second != second {
		*t = tally{second: second}
	}
	t.all++
	if failed {
		t.failed++
	}
}

func (m *Monitor) failing(now bucket.Micros) bool {
	if m.thresholds.ErrorRate == 0 {
		return false
	}
	var all, failed int64
	for _, t := range m.tallies {
		if int64(now/bucket.Second)-t.second < errorSeconds {
			all, failed = all+t.all, failed+t.failed
		}
	}
	return all >= fewestFlushes && failed*int64(bucket.Whole) >= all*int64(m.thresholds.ErrorRate)
}

// Regions returns the regions as the ledger last listed them.
func (m *Monitor) Regions() []wire.Region { return slices.Clone(m.regions) }
