package engine

import (
	"maps"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// pingEvery is how often a suspect is tried again.
const pingEvery = 100 * bucket.Millisecond

// peers are the other agents of this region, and this agent's dealings with them as homes. Engine.mu guards them.
//
// Invariant: each ask is either answered or abandoned, and then its line is served again. Safety does not
// depend on agents agreeing who is alive: any agent serves any ask, from its own account with the ledger.
type peers struct {
	*common
	table  *table
	agenda *agenda

	// list is in the order given, so that a replay repeats.
	list      []*peer
	byBoot    map[int64]*peer
	elections uint16
	// seed is this agent's own. steadyChanged means that the holds have yet to follow an election.
	seed          uint64
	steadyChanged bool
	// calls counts those that await a result.
	calls int
	// serial numbers asks, calls, waiters and the leases given.
	serial int64
	// borrowed counts the leases taken and not yet settled.
	borrowed int
	leaving  bool
	// rebalancing runs while the table is searched for buckets to hand over, and cursor is how far that has come.
	rebalancing timer
	cursor      cursor
	delays      delays
	lender      lender
	// joinAt is when blanket leases may next be asked for.
	joinAt bucket.Micros
}

type peer struct {
	candidate
	// A suspect's keys fail over until it answers a ping promptly. Those of one that left, for good.
	suspect, left bool
	silentFrom    bucket.Micros
	// departing means that it is handing its buckets over, and must not be given them back.
	departing bool
	asks      map[int64]*ask
	// unanswered counts the asks that are not parked.
	unanswered int
	// heard counts its messages.
	heard int64
	// aliveAt is the sending of the latest message that it has answered. No probe to renew that leaves before probeAt.
	aliveAt, probeAt bucket.Micros
	// timer is its watchdog, or for a suspect its next ping.
	timer timer
	// holds is as in a Member. A suspect that has stalled is not asked about holds either.
	holds, stalled bool
	// holdsBlanket means that it has a blanket lease from this agent.
	holdsBlanket bool
	calls        map[int64]*call
	callWatch    timer
}

func (ps *peers) nextSerial() int64 {
	ps.serial++
	return ps.serial
}

// SetMembers gives the live agents of all regions. Only a change in this region moves any bucket.
func (e *Engine) SetMembers(now bucket.Micros, members []Member) {
	var regions []string
	var local []Member
	for _, member := range members {
		if !slices.Contains(regions, member.Region) {
			regions = append(regions, member.Region)
		}
		if self := e.config.Self; member.Region == self.Region && member.Boot != self.Boot && member.Name != self.Name {
			local = append(local, member)
		}
	}
	e.reporter.updateLink(now, func(monitor *uplink.Monitor) { monitor.SetVisibleRegions(regions) })
	e.turn(now, func() { e.peers.set(now, local) })
}

func (ps *peers) set(now bucket.Micros, members []Member) {
	before, known := ps.list, ps.byBoot
	ps.list, ps.byBoot = make([]*peer, len(members)), make(map[int64]*peer, len(members))
	changed := len(members) != len(before)
	for i, member := range members {
		p := known[member.Boot]
		if p == nil {
			p, changed = &peer{candidate: candidateOf(member), asks: map[int64]*ask{}, holds: member.Holds}, true
		}
		ps.list[i], ps.byBoot[p.boot] = p, p
	}
	for _, p := range before {
		if ps.byBoot[p.boot] == nil {
			ps.abandon(p)
			ps.revoke(now, p)
			ps.setLender(p.boot, false)
		}
	}
	if changed {
		ps.rebalance(now)
	}
	for _, p := range before {
		if ps.byBoot[p.boot] == nil {
			ps.endCalls(now, p)
		}
	}
}

// welcome makes a member of an agent that has called, ahead of gossip.
func (ps *peers) welcome(now bucket.Micros, newcomer candidate) {
	i := slices.IndexFunc(ps.list, func(p *peer) bool { return p.seed == newcomer.seed })
	if newcomer.boot < 0 || newcomer.seed == ps.seed || i >= 0 && (!ps.list[i].left || ps.list[i].boot == newcomer.boot) {
		return
	}
	p := &peer{candidate: newcomer, asks: map[int64]*ask{}, holds: true}
	ps.byBoot[p.boot] = p
	if i < 0 {
		ps.list = append(ps.list, p)
		ps.rebalance(now)
		return
	}
	earlierRun := ps.list[i]
	ps.list[i] = p
	delete(ps.byBoot, earlierRun.boot)
	ps.setLender(earlierRun.boot, false)
	ps.rebalance(now)
	ps.endCalls(now, earlierRun)
}

// hearLeaving takes a peer out of the elections.
func (ps *peers) hearLeaving(now bucket.Micros, p *peer) {
	if p != nil && !p.left {
		p.left = true
		ps.revoke(now, p)
		ps.abandon(p)
		ps.rebalance(now)
	}
}

// HearPeer takes a message from an agent of this region, which need not be a member yet.
func (e *Engine) HearPeer(now bucket.Micros, from int64, message *wire.PeerMessage) {
	e.turn(now, func() { e.hearPeer(e.moment(now), from, message) })
}

func (e *Engine) hearPeer(m home.Moment, from int64, message *wire.PeerMessage) {
	ps, now := &e.peers, m.Mono
	p := ps.byBoot[from]
	if p != nil {
		p.heard++
	}
	if message.Pong != 0 && p != nil && p.suspect { // the pings that it answers late were all part of one stall
		ps.delays.note(now, now-p.silentFrom)
	}
	switch {
	case message.Call != nil:
		if ps.leaving && message.Call.Step < wire.End && ps.hasSuccessor() {
			e.world.SendPeer(from, &wire.PeerMessage{Leaving: true})
		}
		if message.Leaving {
			ps.hearLeaving(now, p)
		}
		e.hearCall(now, from, message.Call)
	case message.Result != nil && p != nil:
		ps.endCall(now, p, message.Result.Serial, message.Result)
	case message.Asking != nil:
		e.shares.hearAsking(from, message.Asking)
	case message.Terms != nil:
		e.shares.hearTerms(now, message.Terms)
	case message.Spending != nil:
		ps.hearSpending(m, from, message.Spending)
	case message.Recall != nil:
		ps.hearRecall(now, from, message.Recall)
	case message.Cancel != 0:
		e.jobs.called[callKey{from, message.Cancel}].cancel(now)
	case ps.leaving && (message.Ping != 0 || message.Ask != nil && ps.hasSuccessor()):
		e.world.SendPeer(from, &wire.PeerMessage{Leaving: true})
	case message.Ask != nil:
		e.answerAsk(now, from, message.Ask)
	case message.Answer != nil:
		ps.hearAnswer(now, from, message.Answer)
	case message.Settle != nil:
		e.leases.settle(now, from, message.Settle.Lease, int64(message.Settle.Used), int64(message.Settle.Demand))
	case message.Adjust != nil:
		e.hearAdjustment(m, from, message.Adjust)
	case message.Handover != nil:
		if message.Leaving && p != nil && !p.departing {
			p.departing = true
			ps.electHomes()
		}
		ps.takeOver(m, message.Handover)
	case message.Ping != 0:
		e.world.SendPeer(from, &wire.PeerMessage{Pong: message.Ping})
	case p == nil || p.left:
	case message.Leaving:
		ps.hearLeaving(now, p)
	case message.Pong != 0 && p.suspect && now-message.Pong <= ps.timeout():
		p.suspect, p.stalled = false, false
		ps.abandon(p) // what was asked of it meanwhile may have gone with a connection
		ps.rebalance(now)
	}
}

// PeerDown fails over from an agent whose connection broke, without waiting for it to time out.
func (e *Engine) PeerDown(now bucket.Micros, boot int64) {
	e.turn(now, func() {
		if p := e.peers.byBoot[boot]; p != nil && !p.stalled {
			e.peers.stall(now, p)
		}
	})
}

// watch fails over from a peer that is silent for both halves of the timeout. Each
// half is timed afresh, so a pause of this process is not blamed on the peer.
// One that has parked all its asks owes no answer yet, so it is pinged first.
func (ps *peers) watch(now bucket.Micros, p *peer, silentHalves int) {
	heard, due := p.heard, now+ps.timeout()/2
	ps.agenda.start(&p.timer, due, func(now bucket.Micros) {
		ps.delays.note(now, now-due)
		allowed := 2
		if p.unanswered == 0 {
			allowed++
		}
		switch {
		case len(p.asks) == 0:
		case p.heard != heard:
			ps.watch(now, p, 0)
		case silentHalves+1 >= allowed:
			ps.failOver(now, p)
		default:
			if p.unanswered == 0 && silentHalves == 0 {
				ps.world.SendPeer(p.boot, &wire.PeerMessage{Ping: now})
			}
			ps.watch(now, p, silentHalves+1)
		}
	})
}

func (ps *peers) failOver(now bucket.Micros, p *peer) {
	ps.counters.failovers.Add(1)
	p.suspect, p.silentFrom = true, now-ps.timeout()
	ps.abandon(p)
	ps.electHomes()
	ps.keepPinging(now, p)
}

func (ps *peers) keepPinging(now bucket.Micros, p *peer) {
	ps.world.SendPeer(p.boot, &wire.PeerMessage{Ping: now})
	ps.agenda.start(&p.timer, now+pingEvery, func(now bucket.Micros) { ps.keepPinging(now, p) })
}

// abandon gives up on a peer's asks, so that their requests go to the next home.
func (ps *peers) abandon(p *peer) {
	ps.agenda.stop(&p.timer)
	for _, serial := range slices.Sorted(maps.Keys(p.asks)) {
		ps.abandonAsk(p, serial)
	}
}
