package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

// An ask is a request to a home that awaits its answer.
type ask struct {
	remote *remote
	policy *bucket.Policy
	sent   bucket.Micros
	// cost is that of the first request it is for, and 0 for a peek or a renewal.
	cost, firm bucket.Tokens
	// parked means that the home has it waiting for the ledger.
	parked bool
	// early means that it went ahead of admissions, and serves only to time the home's silence.
	early    bool
	deadline timer
}

// remoteOf finds or makes a claim's remote in its locked shard.
func (t *table) remoteOf(now bucket.Micros, p *part) *remote {
	s, policy := p.shard, p.claim.Policy
	if rb := s.remoteByKey[remoteKey{text(p.claim.Key), policy.Strict}]; rb != nil {
		return rb
	}
	// Beyond the bound only those in use remain, and waiters and leases bound them.
	if count := t.remotes.Add(1); count > int64(t.config.MaxKeys) {
		t.dropRemotes(s, evictionTries, now)
	}
	rb := &remote{key: string(p.claim.Key), hash: p.hash, shard: s, policy: policy}
	rb.line.remote = rb
	s.remotes.add(rb)
	s.remoteByKey[remoteKey{rb.key, policy.Strict}] = rb
	return rb
}

// upkeep settles a remote's finished leases, and asks its home for what is lacking.
func (ps *peers) upkeep(m home.Moment, rb *remote) {
	rb.upkeepDue = false
	rb.shard.mu.Lock()
	defer rb.shard.mu.Unlock()

	if rb.pressing || rb.line.busy() { // ahead of any ask
		ps.sendSpending(m, rb)
	}
	batch := rb.batch(m.Mono)
	to := ps.byBoot[rb.homeAmong(ps.candidatesFor(rb.policy))] // nil if the home is now here
	if ps.leaving || to == nil {
		batch = 0
	}
	ps.giveBack(m.Mono, rb, batch == 0 && !rb.line.busy())
	renew := rb.renewing && batch > 0 && rb.asks == 0
	rb.renewing = false
	if to == nil {
		if rb.line.busy() {
			ps.agenda.addLine(&rb.line)
		}
		return
	}

	message := wire.Ask{Key: rb.key, Policy: rb.policy}
	sent := ask{remote: rb, policy: rb.policy, sent: m.Mono}
	if len(rb.unsent) > 0 && rb.line.busy() {
		if rb.asks == 0 {
			sent.early = true
			ps.sendAsk(m, to, message, sent)
		}
		return
	}
	if rb.peekWanted {
		rb.peekWanted = false
		rb.peekSent = ps.sendAsk(m, to, message, sent)
	}
	covered := rb.balance(m.Mono) + rb.asked
	switch {
	case rb.line.total > covered && (batch == 0 || rb.asks == rb.parked): // a busy key has one ask in flight
		message.Firm = min(rb.line.total-covered, bucket.MaxTokens)
		for _, p := range rb.line.places {
			if p.cost > covered {
				message.Least, sent.cost = p.cost-covered, p.cost
				break
			}
			covered -= p.cost
		}
		if rb.asks > 0 && rb.denies(m.Mono, sent.cost) {
			return // it is denied once those in front of it are answered
		}
	case !renew:
		return
	}
	message.Most, sent.firm = min(message.Firm+batch, bucket.MaxTokens), message.Firm
	ps.sendAsk(m, to, message, sent)
}

// giveBack settles the leases that are spent or over, or all of them.
func (ps *peers) giveBack(now bucket.Micros, rb *remote, all bool) {
	rb.leases = slices.DeleteFunc(rb.leases, func(l *peerLease) bool {
		if l.lent > 0 || !all && l.left > 0 && now < l.expires {
			return false
		}
		ps.agenda.stop(&l.expiry)
		ps.borrowed--
		ps.world.SendPeer(l.home, &wire.PeerMessage{Settle: &wire.Settlement{Lease: l.id, Used: l.used, Demand: rb.unsentDemand}})
		rb.unsentDemand = 0
		return true
	})
}

func (ps *peers) sendAsk(m home.Moment, to *peer, message wire.Ask, sent ask) (serial int64) {
	rb := sent.remote
	if r := ps.table.find(m, rb.shard, rb.key, nil); r != nil {
		ps.table.handOver(m, r) // it then arrives first
	}
	if to.boot != rb.toldBy {
		message.Hint = rb.hint(m.Mono)
	}
	message.ID, message.Demand, rb.unsentDemand = ps.nextSerial(), rb.unsentDemand, 0
	rb.asks, rb.asked = rb.asks+1, rb.asked+sent.firm
	ps.counters.asks.Add(1)
	to.asks[message.ID] = &sent
	// A home that goes on talking is not failed over from, though its answer may have gone with a connection.
	ps.agenda.start(&sent.deadline, m.Mono+sent.policy.Wait+ps.patience()+stallAfter, func(bucket.Micros) { ps.abandonAsk(to, message.ID) })
	to.unanswered++
	if to.unanswered == 1 && !to.suspect {
		ps.watch(m.Mono, to, 0)
	}
	ps.world.SendPeer(to.boot, &wire.PeerMessage{Ask: &message})
	ps.join(m.Mono, to, rb.policy)
	return message.ID
}

// closeAsk forgets an ask that is answered or abandoned. Its remote's shard must be locked.
func (ps *peers) closeAsk(p *peer, serial int64) {
	a := p.asks[serial]
	delete(p.asks, serial)
	ps.agenda.stop(&a.deadline)
	rb := a.remote
	rb.asks, rb.asked = rb.asks-1, rb.asked-a.firm
	if a.parked {
		rb.parked, rb.awaited = rb.parked-1, rb.awaited-a.firm
	} else {
		p.unanswered--
	}
	ps.agenda.addLine(&rb.line)
}

func (ps *peers) abandonAsk(p *peer, serial int64) {
	rb := p.asks[serial].remote
	rb.shard.mu.Lock()
	defer rb.shard.mu.Unlock()
	rb.peekSent = 0
	ps.closeAsk(p, serial)
}

func (ps *peers) hearAnswer(now bucket.Micros, from int64, answer *wire.Answer) {
	p := ps.byBoot[from]
	if p == nil || p.asks[answer.ID] == nil { // the key failed over, and the request was served elsewhere
		if answer.Tokens > 0 {
			ps.world.SendPeer(from, &wire.PeerMessage{Settle: &wire.Settlement{Lease: answer.Lease}})
		}
		return
	}
	a := p.asks[answer.ID]
	if !a.parked {
		ps.delays.note(now, now-a.sent)
	}
	p.aliveAt = max(p.aliveAt, a.sent)
	rb := a.remote
	rb.shard.mu.Lock()
	defer rb.shard.mu.Unlock()
	if answer.Parked {
		if !a.parked {
			a.parked, p.unanswered = true, p.unanswered-1
			rb.parked, rb.awaited = rb.parked+1, rb.awaited+a.firm
			ps.agenda.addRemote(rb)
		}
		return
	}
	ps.closeAsk(p, answer.ID)
	if a.early {
		return
	}
	rb.figures, rb.toldBy, rb.toldAt, rb.toldUnder = answer.Outcome, from, now, a.policy
	rb.figures.Remaining += min(a.firm, answer.Tokens) // which spending takes off again
	rb.answeredAt = now
	if answer.Tokens > 0 {
		rb.deniedUntil = 0
	}
	if reason := answer.Outcome.Reason; reason == bucket.ReasonLimit || reason == bucket.ReasonNone && answer.Tokens < a.firm {
		rb.shortAt = now
	}

	switch {
	case a.cost == 0:
		rb.peekAnswered, rb.peekedAt, rb.peekDenial = max(rb.peekAnswered, answer.ID), now, answer.Outcome.Reason
	case !home.SamePolicy(a.policy, rb.policy): // a denial under another limit proves nothing
	case answer.Outcome.Reason != bucket.ReasonNone && (answer.Tokens == 0 || rb.batch(now) > 0):
		rb.deny(now, a, answer)
	}
	if answer.Tokens == 0 {
		rb.renewAt = now + busyPause
		return
	}
	l := &peerLease{id: answer.Lease, home: from, size: answer.Tokens, left: answer.Tokens, expires: a.sent + answer.TTL}
	ps.agenda.start(&l.expiry, max(l.expires, now+1), func(bucket.Micros) { ps.agenda.addLine(&rb.line) })
	rb.leases = append(rb.leases, l)
	ps.borrowed++
}

// adjust has a remote's home make a refund or a forced charge. Its shard must be locked. Only a refund needs Engine.mu.
func (ps *peers) adjust(m home.Moment, rb *remote, delta bucket.Tokens) {
	delta = min(delta, bucket.MaxTokens)
	if delta == 0 {
		return
	}
	if delta < 0 {
		ps.giveBack(m.Mono, rb, false) // the charge must arrive first
		rb.deniedUntil = 0
	}
	if to := rb.homeAmong(ps.candidatesFor(rb.policy)); to != ps.config.Self.Boot {
		ps.world.SendPeer(to, &wire.PeerMessage{Adjust: &wire.Adjustment{Key: rb.key, Policy: rb.policy, Delta: delta}})
	} else { // it has moved here since the remote was examined
		ps.table.change(m, rb.shard, rb.key, rb.policy, true, func(en *entry) { ps.table.adjust(m, en, delta) })
	}
	rb.figures.Remaining, rb.peekedAt = max(rb.figures.Remaining-delta, 0), 0
}
