package engine

import (
	"bytes"
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// stallAfter is how long a peer may be silent before its ids and holds fail over. It is longer than
	// the peer timeout, since a call that two agents carry out counts twice against the limit.
	stallAfter = 500 * bucket.Millisecond
	// callLife bounds a call beyond its patience, should a peer that answers pings have lost it.
	callLife = 30 * bucket.Second
)

// A call is a message that awaits its result. then is given nil if there will be none.
type call struct {
	sent     bucket.Micros
	then     func(now bucket.Micros, result *wire.Result)
	deadline timer
}

// askPeer has another agent take a step, and copies its answer into r. A job, if there is one, can abort it.
func (e *Engine) askPeer(now bucket.Micros, j *job, to int64, step wire.Step, r *bucket.Request, then stepDone) {
	message := &wire.Call{Step: step, Call: bucket.Call{Op: r.Call.Op, ID: r.Call.ID, Figures: r.Call.Figures, TTL: r.Call.TTL, Grace: r.Call.Grace}}
	for _, claim := range r.Claims { // the request is the door's again before a late message has left
		message.Claims = append(message.Claims, bucket.Claim{Key: bytes.Clone(claim.Key), Policy: claim.Policy, Cost: claim.Cost, Role: claim.Role})
	}
	if r.Call.Op == bucket.OpHold {
		message.Spends, message.Tallies = r.Call.Spends, billedOnExpiry(r)
	}
	if j != nil {
		message.Hops = j.hops + 1
		message.Patience = min(r.Call.Patience, max(0, j.patientUntil-now))
		j.abort = func(bucket.Micros) { e.world.SendPeer(to, &wire.PeerMessage{Cancel: message.Serial}) }
	}
	e.peers.call(now, e.peers.byBoot[to], &wire.PeerMessage{Call: message}, func(now bucket.Micros, result *wire.Result) {
		if j != nil {
			j.abort = nil
		}
		done := result != nil && !result.Again && len(result.Outcomes) == len(r.Claims)
		if done {
			r.Allowed, r.Call.Found, r.Call.Repeat, r.Call.Conflict = result.Allowed, result.Found, result.Repeat, result.Conflict
			for i := range r.Claims {
				claim := &r.Claims[i]
				claim.Outcome = result.Outcomes[i]
				if claim.Outcome.Reason != bucket.ReasonNone && claim.Policy.Until != 0 {
					retryBy(&claim.Outcome, claim.Policy.Until-e.Wall(now))
				}
			}
		}
		then(now, done)
	})
}

// billedOnExpiry copies those of a request's tallies.
func billedOnExpiry(r *bucket.Request) (tallies []bucket.Tally) {
	for _, tally := range r.Tallies {
		if tally.ChargeExpired && tally.Cost > 0 && !r.Call.Spends {
			tally.Key = bytes.Clone(tally.Key)
			tallies = append(tallies, tally)
		}
	}
	return tallies
}

func (ps *peers) call(now bucket.Micros, p *peer, message *wire.PeerMessage, then func(bucket.Micros, *wire.Result)) {
	message.Call.Serial = ps.await(now, p, message.Call.Patience, then)
	ps.world.SendPeer(p.boot, message)
}

// await returns the serial for a message whose result is to be given to then.
func (ps *peers) await(now bucket.Micros, p *peer, patience bucket.Micros, then func(bucket.Micros, *wire.Result)) (serial int64) {
	serial, c := ps.nextSerial(), &call{sent: now, then: then}
	if p.calls == nil {
		p.calls = map[int64]*call{}
	}
	p.calls[serial] = c
	ps.calls++
	ps.agenda.start(&c.deadline, now+patience+callLife, func(now bucket.Micros) { ps.endCall(now, p, serial, nil) })
	if !p.callWatch.running() {
		ps.watchCalls(now, p, false)
	}
	return serial
}

func (ps *peers) endCall(now bucket.Micros, p *peer, serial int64, result *wire.Result) {
	c := p.calls[serial]
	if c == nil {
		return
	}
	delete(p.calls, serial)
	ps.calls--
	ps.agenda.stop(&c.deadline)
	if result == nil {
		ps.world.SendPeer(p.boot, &wire.PeerMessage{Cancel: serial})
	} else {
		p.aliveAt = max(p.aliveAt, c.sent)
	}
	c.then(now, result)
}

// watchCalls pings a peer that is silent for half of stallAfter, and gives up on it after the other half.
func (ps *peers) watchCalls(now bucket.Micros, p *peer, pinged bool) {
	heard := p.heard
	ps.agenda.start(&p.callWatch, now+stallAfter/2, func(now bucket.Micros) {
		switch {
		case len(p.calls) == 0:
		case p.heard != heard:
			ps.watchCalls(now, p, false)
		case pinged:
			ps.stall(now, p)
		default:
			ps.world.SendPeer(p.boot, &wire.PeerMessage{Ping: now})
			ps.watchCalls(now, p, true)
		}
	})
}

// stall fails over from a peer for everything, until it answers a ping promptly.
func (ps *peers) stall(now bucket.Micros, p *peer) {
	p.stalled = true
	ps.revoke(now, p)
	if !p.suspect && !p.left {
		ps.failOver(now, p)
	} else {
		ps.electHomes()
	}
	ps.endCalls(now, p)
}

// endCalls gives up on a peer's calls. It must be nobody's home by now.
func (ps *peers) endCalls(now bucket.Micros, p *peer) {
	for _, serial := range slices.Sorted(maps.Keys(p.calls)) {
		ps.endCall(now, p, serial, nil)
	}
}

// reach returns the agent that has a seed, or 0 if there is none, and whether it answers.
func (e *Engine) reach(seed uint64) (boot int64, answers bool) {
	if seed == e.peers.seed && !e.moves.retired {
		return e.config.Self.Boot, true
	}
	for _, p := range e.peers.list {
		if p.seed == seed && p.holds {
			return p.boot, !p.stalled
		}
	}
	return 0, false
}
