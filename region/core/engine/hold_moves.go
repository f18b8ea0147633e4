package engine

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// settleTime is how long after a change of members, or after the last id has arrived, an unknown one may still be at its last home.
	settleTime = 3 * bucket.Second
	// strayPause spaces the tries to move what could not be moved, or what came back.
	strayPause = 250 * bucket.Millisecond
	// maxMoving bounds the calls in flight while ids and parts are moved.
	maxMoving = 4096
)

// moves has ids follow their homes, and parts their buckets'. Engine.mu guards it.
type moves struct {
	// strays may be in the wrong place.
	strays []*hold
	timer  timer
	// overdue are the ids whose time passed while a job of theirs ran.
	overdue   map[bucket.ID]bool
	settledAt bucket.Micros
	// expiryFrom gives peers time, after a crash, to tell of the commits and releases that they have taken meanwhile.
	expiryFrom bucket.Micros
	// retired means that a successor has all the holds, but for what jobs that were running do to theirs.
	retired bool
}

// followElection looks at every hold after a change of the steady candidates.
func (e *Engine) followElection(now bucket.Micros) {
	e.peers.steadyChanged, e.moves.settledAt = false, now+settleTime
	if len(e.holds.byID) > 0 && !e.moves.retired {
		e.moves.strays = e.holds.all()
		e.agenda.stop(&e.moves.timer)
		e.moveStrays(now)
	}
}

// lookAfter sees to an id whose job has ended, or that has just arrived.
func (e *Engine) lookAfter(now bucket.Micros, id bucket.ID) {
	m := &e.moves
	if len(e.peers.list) == 0 && len(m.overdue) == 0 {
		return
	}
	h := e.holds.byID[id]
	if m.overdue[id] && h != nil && !h.ended() {
		e.setDeadline(h, h.until)
	}
	delete(m.overdue, id)
	switch {
	case !h.homed():
	case m.retired:
		e.give(now, h, e.homeOfID(id).boot)
	case e.homeOfID(id).boot != e.config.Self.Boot || h.open() && e.hasStrayPart(h):
		m.strays = append(m.strays, h)
		if !m.timer.running() {
			e.agenda.start(&m.timer, now+strayPause, e.moveStrays)
		}
	}
}

func (e *Engine) moveStrays(now bucket.Micros) {
	m := &e.moves
	if e.jobs.paused || m.retired {
		m.strays = nil
		return
	}
	count := min(len(m.strays), holdsPerTurn, max(0, maxMoving-e.peers.calls))
	due := m.strays[:count]
	m.strays = m.strays[count:]
	if len(m.strays) > 0 {
		e.agenda.start(&m.timer, now+rebalancePause, e.moveStrays)
	} else {
		m.strays = nil
	}
	for _, h := range due {
		if e.holds.byID[h.id] == h && h.homed() && e.jobs.byID[h.id] == nil {
			e.move(now, h)
		}
	}
}

func (e *Engine) move(now bucket.Micros, h *hold) {
	if to := e.homeOfID(h.id); to.boot != e.config.Self.Boot {
		e.give(now, h, to.boot)
		return
	}
	if !h.open() || now >= h.until || !e.hasStrayPart(h) {
		return
	}
	j := &job{request: &bucket.Request{Call: bucket.Call{Op: bucket.OpRenew, ID: h.id}}, running: true}
	e.jobs.byID[h.id] = j
	e.prolong(now, j, h, h.until, e.isStray, func(now bucket.Micros, _ bool) { e.finish(now, j) })
}

func (e *Engine) hasStrayPart(h *hold) bool {
	return slices.ContainsFunc(h.parts, func(p holdPart) bool { return e.isStray(&p) })
}

// isStray is false for a part whose keeper has died, if the ledger still counts it. A copy would count twice.
func (e *Engine) isStray(p *holdPart) bool {
	if p.keeper == e.homeOfKey(raw(p.key)).seed {
		return false
	}
	_, answers := e.reach(p.keeper)
	return answers || !e.config.Ledger || e.claimOf(p).Policy.Regional
}

// give hands an id to another agent, if it is this one's to give. It comes back if that does not answer.
func (e *Engine) give(now bucket.Micros, h *hold, to int64) {
	if !h.homed() || h.marks&holdGiven != 0 || to == e.config.Self.Boot {
		return
	}
	given := e.disown(now, h)
	message := &wire.PeerMessage{Call: &wire.Call{Step: wire.Give, Hold: given}, Leaving: e.peers.leaving && !e.moves.retired}
	e.peers.call(now, e.peers.byBoot[to], message, func(at bucket.Micros, result *wire.Result) {
		if result == nil {
			e.merge(at, given, now+given.Left)
		}
	})
}

// disown returns all that is known of an id, and keeps only the parts that are here.
func (e *Engine) disown(now bucket.Micros, h *hold) *wire.Hold {
	t, whole := &e.holds, e.export(e.moment(now), h)
	if h.ended() && e.peers.leaving {
		h.marks |= holdGiven
		return whole
	}
	h.parts, h.tallies = slices.DeleteFunc(h.parts, func(p holdPart) bool { return !p.here() }), nil
	t.save(h)
	if len(h.parts) == 0 {
		t.remove(h)
	} else {
		t.setState(h, 0)
		e.setDeadline(h, h.until+partGrace/2)
	}
	return whole
}

// fetch asks the agent that would be an id's home, but for this one, whether it has the id. It then runs the job.
func (e *Engine) fetch(now bucket.Micros, j *job) {
	id, others := j.request.Call.ID, candidates{}
	for _, p := range e.peers.list {
		if p.holds && !p.stalled {
			others.list = append(others.list, p.candidate)
		}
	}
	run := func(now bucket.Micros, result *wire.Result) {
		if result != nil && result.Hold != nil {
			e.merge(now, result.Hold, now+result.Hold.Left)
		}
		e.run(now, j, e.holds.find(now, id))
	}
	if len(others.list) == 0 {
		run(now, nil)
		return
	}
	message := &wire.Call{Step: wire.Fetch, Call: bucket.Call{ID: id}, Sender: e.peers.seed}
	e.peers.call(now, e.peers.byBoot[others.pick(hashOfID(id))], &wire.PeerMessage{Call: message}, run)
}

// hearMove serves a Give or a Fetch.
func (e *Engine) hearMove(now bucket.Micros, from int64, call *wire.Call) (fetched *wire.Hold) {
	if call.Hold != nil {
		e.moves.settledAt = now + settleTime
		e.merge(now, call.Hold, now+call.Hold.Left)
		return nil
	}
	switch h := e.holds.find(now, call.ID); {
	case !h.homed():
	case e.jobs.byID[call.ID] != nil: // the rest follows when its job ends
		fetched = e.export(e.moment(now), h)
	default:
		fetched = e.disown(now, h)
	}
	e.peers.welcome(now, candidate{from, call.Sender}) // or this agent would go on answering for the id
	return fetched
}

// merge takes in an id from another agent that was its home. A caller's end wins over an open hold, that over an expiry, and a charge over any other end.
func (e *Engine) merge(now bucket.Micros, theirs *wire.Hold, until bucket.Micros) {
	t, h := &e.holds, e.holds.find(now, theirs.ID)
	release := &bucket.Request{Call: bucket.Call{Op: bucket.OpRelease, ID: theirs.ID}}
	other := e.holdOf(theirs)
	if h == nil {
		h = t.add(theirs.ID, theirs.Room)
	}
	switch {
	case !h.ended() && (h.homed() || len(h.parts) > 0) && other.ended() && !other.settled():
	case h.ended() && h.settled() && !other.ended():
		e.endAt(now, wire.End, e.endingsOf(other, release), nil, func(bucket.Micros) {})
		h.marks &^= holdGiven
	case h.ended() && other.ended() && (h.state.Has(wire.Committed|wire.Adjusted) || !other.state.Has(wire.Committed|wire.Adjusted)):
		t.setState(h, h.state|other.state)
		t.save(h)
	case other.ended():
		wasOpen := !h.ended()
		t.setState(h, h.state|other.state)
		if wasOpen {
			e.endAt(now, wire.End, e.endingsOf(h, release), nil, func(bucket.Micros) {})
		}
		h.copyFigures(other)
		h.parts = other.parts
		e.setDeadline(h, until)
	default:
		if h.ended() {
			h.parts = nil
		}
		for _, p := range other.parts {
			if h.part(raw(p.key)) == nil {
				h.parts = append(h.parts, p)
			}
		}
		if h.open() {
			until = max(until, h.until)
		}
		h.copyFigures(other)
		t.setState(h, wire.Homed)
		e.setDeadline(h, until)
	}
	if e.jobs.byID[h.id] != nil || !h.homed() {
		return
	}
	if e.homeOfID(h.id).boot == e.config.Self.Boot {
		e.move(now, h)
	} else {
		e.lookAfter(now, h.id)
	}
}

func (h *hold) copyFigures(other *hold) {
	h.figures, h.endFigures, h.claim, h.remaining, h.reset, h.tallies = other.figures, other.endFigures, other.claim, other.remaining, other.reset, other.tallies
}
