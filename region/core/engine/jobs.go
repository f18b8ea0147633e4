package engine

import (
	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// maxHops bounds the forwarding of a call between agents that see different members. One that is stopping may forward it twice more.
const maxHops = 2

// A job is a call with an id, or a patient check, on its way through this agent.
type job struct {
	request *bucket.Request
	// done, once set, is told that the request is answered or, for a peer's step, that it should be asked again.
	done         stepDone
	patientUntil bucket.Micros
	hops         int64
	// foreign means that it is one step of another agent's job.
	foreign bool
	taken   stepDone
	// abort cuts short what the job waits for, if it can.
	abort                                func(now bucket.Micros)
	finished, cancelled, resent, running bool
	// behind are the jobs for the same id that came while this one ran.
	behind []*job
}

// A stepDone hears that a step has ended. If it was not done, its request has no answer.
type stepDone func(now bucket.Micros, done bool)

// jobs are those that have had to wait. Engine.mu guards them.
//
// Invariant: an id's home runs one job for it at a time, in the order in which they came.
type jobs struct {
	byID map[bucket.ID]*job
	// patient are the doors' own that can be cancelled, and called those of peers.
	patient map[*bucket.Request]*job
	called  map[callKey]*job
	// spare is the memory of one that never waited.
	spare *job
	// While paused, the engine is taking over from another, and its jobs wait in deferred.
	paused   bool
	deferred []func(now bucket.Micros)
}

type callKey struct{ from, serial int64 }

// decideCall is Decide for a request that has an id or patience.
func (e *Engine) decideCall(now bucket.Micros, r *bucket.Request, done func()) (answered bool) {
	e.turn(now, func() {
		j := e.jobs.spare
		if j == nil {
			j = new(job)
		}
		*j, e.jobs.spare = job{request: r, patientUntil: now + r.Call.Patience, taken: j.taken}, nil
		e.dispatch(now, j)
		answered = j.finished
		if answered {
			e.jobs.spare = j
			return
		}
		e.awaitJob(j, done)
	})
	return answered
}

// awaitJob has a door told when its job is finished.
func (e *Engine) awaitJob(j *job, done func()) {
	if j.request.Call.Patience > 0 {
		e.jobs.patient[j.request] = j
	}
	j.done = func(bucket.Micros, bool) {
		delete(e.jobs.patient, j.request)
		done()
	}
}

// Cancel takes a request that waits out of its lines, and has it denied. It does nothing to any other.
func (e *Engine) Cancel(now bucket.Micros, r *bucket.Request) {
	e.turn(now, func() { e.jobs.patient[r].cancel(now) })
}

func (j *job) cancel(now bucket.Micros) {
	if j == nil || j.cancelled {
		return
	}
	j.cancelled = true
	if j.abort != nil {
		j.abort(now)
	}
}

func hashOfID(id bucket.ID) uint64 { return xxhash.Sum64(id[:]) }

// dispatch runs a job, or takes it a step towards where it can run.
func (e *Engine) dispatch(now bucket.Micros, j *job) {
	call := &j.request.Call
	if j.cancelled && call.Op <= bucket.OpHold {
		refuse(j.request, bucket.ReasonLimit)
		e.finish(now, j)
		return
	}
	if call.Op == bucket.OpCheck {
		e.check(now, j)
		return
	}
	if first := e.jobs.byID[call.ID]; first != nil {
		first.behind = append(first.behind, j)
		if first.request.Call.Op == bucket.OpHold && (call.Op == bucket.OpRelease || call.Op == bucket.OpCommit || call.Op == bucket.OpLook && len(j.request.Claims) > 0) {
			first.cancel(now) // its caller has given up on it
		}
		return
	}
	h, to := e.holds.find(now, call.ID), e.homeOfID(call.ID)
	if to.boot != e.config.Self.Boot && (j.hops < maxHops || e.peers.leaving && j.hops < 2*maxHops) {
		e.forward(now, j, h, to.boot)
		return
	}
	j.running = true
	if charged := h.homed() && h.state.Has(wire.Committed|wire.Adjusted); !charged && now < e.moves.settledAt { // a journal's copy may be behind
		e.fetch(now, j)
	} else {
		e.run(now, j, h)
	}
	if !j.finished {
		e.jobs.byID[call.ID] = j
	}
}

func (e *Engine) forward(now bucket.Micros, j *job, h *hold, to int64) {
	if !e.moves.retired {
		e.give(now, h, to) // it then arrives first
	}
	e.askPeer(now, j, to, wire.Forward, j.request, func(now bucket.Micros, done bool) {
		if done {
			// The first try may have had the effect. The ledger sees to it that an id is billed only once.
			j.request.Call.Repeat = j.request.Call.Repeat && !j.resent
			e.finish(now, j)
		} else {
			j.resent = true
			e.dispatch(now, j)
		}
	})
}

// finish answers a job, and starts those behind it.
func (e *Engine) finish(now bucket.Micros, j *job) {
	id, behind, ran := j.request.Call.ID, j.behind, j.running
	j.finished, j.abort = true, nil
	if ran && len(e.jobs.byID) > 0 {
		delete(e.jobs.byID, id)
	}
	if j.done != nil {
		j.done(now, true)
	}
	if ran {
		e.lookAfter(now, id)
	}
	for _, next := range behind {
		e.dispatch(now, next)
	}
}

// step has an agent, which may be this one, take a step for a job.
func (e *Engine) step(now bucket.Micros, j *job, to int64, step wire.Step, r *bucket.Request, then stepDone) {
	if to == e.config.Self.Boot {
		e.takeStep(now, j, step, r, then)
	} else {
		e.askPeer(now, j, to, step, r, then)
	}
}

// hearCall serves a peer's call.
func (e *Engine) hearCall(now bucket.Micros, from int64, call *wire.Call) {
	if e.jobs.paused {
		e.jobs.deferred = append(e.jobs.deferred, func(now bucket.Micros) { e.hearCall(now, from, call) })
		return
	}
	result := &wire.Result{Serial: call.Serial}
	answer := func() { e.world.SendPeer(from, &wire.PeerMessage{Result: result}) }
	if call.Step == wire.Give || call.Step == wire.Fetch {
		result.Hold = e.hearMove(now, from, call)
		answer()
		return
	}
	r := &bucket.Request{Call: call.Call, Claims: append([]bucket.Claim(nil), call.Claims...), Tallies: call.Tallies}
	for i := range r.Claims {
		r.Claims[i].Policy = e.table.policies.share(r.Claims[i].Policy)
	}
	j, key := &job{request: r, patientUntil: now + call.Patience, hops: call.Hops, foreign: call.Step != wire.Forward}, callKey{from, call.Serial}
	j.done = func(_ bucket.Micros, done bool) {
		j.finished = true
		delete(e.jobs.called, key)
		result.Again, result.Allowed, result.Found, result.Repeat, result.Conflict = !done, r.Allowed, r.Call.Found, r.Call.Repeat, r.Call.Conflict
		for i := range r.Claims {
			result.Outcomes = append(result.Outcomes, r.Claims[i].Outcome)
		}
		answer()
	}
	if call.Step == wire.Forward {
		e.dispatch(now, j)
	} else {
		e.takeStep(now, j, call.Step, r, j.done)
	}
	if !j.finished {
		e.jobs.called[key] = j
	}
}
