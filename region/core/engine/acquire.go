package engine

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/core/home"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// partGrace is how much longer than its hold another agent keeps a part, so that the id's home ends it first.
	partGrace = bucket.Second
	// maxPasses bounds the tries at an acquisition, each of which follows a failover or a long wait.
	maxPasses = 8
)

// An acquisition has the homes of a request's buckets set its claims apart, all or none. It asks
// them one at a time and in one order, so that no two requests each wait for what the other has.
type acquisition struct {
	*Engine
	job     *job
	step    wire.Step
	request *bucket.Request
	// until is the deadline that a Keep asks for.
	until bucket.Micros
	// then is called once the request has its answer.
	then func(now bucket.Micros, a *acquisition)
	// For each claim, keepers has the seed of the agent that had it before, and asked that of the last to be asked. Either may be 0.
	keepers, asked []uint64
	groups         []claimGroup
	passes         int
	began          bucket.Micros
}

// A claimGroup is the claims that have one home, by their places in the request.
type claimGroup struct {
	candidate
	claims []int
}

func (e *Engine) homeOfID(id bucket.ID) candidate {
	return e.homes.Load().steady.pickCandidate(hashOfID(id))
}

func (e *Engine) homeOfKey(key []byte) candidate {
	return e.homes.Load().steady.pickCandidate(xxhash.Sum64(key))
}

func (e *Engine) allHere(claims []bucket.Claim) bool {
	if steady := e.homes.Load().steady.list; len(steady) == 1 {
		return steady[0].boot == e.config.Self.Boot
	}
	return !slices.ContainsFunc(claims, func(c bucket.Claim) bool { return e.homeOfKey(c.Key).boot != e.config.Self.Boot })
}

func (a *acquisition) start(now bucket.Micros) {
	a.asked = make([]uint64, len(a.request.Claims))
	if a.keepers == nil {
		a.keepers = make([]uint64, len(a.asked))
	}
	a.pass(now)
}

// pass asks every home. One that has its claims already only prolongs them.
func (a *acquisition) pass(now bucket.Micros) {
	a.passes++
	if a.passes > maxPasses {
		refuse(a.request, bucket.ReasonOutage)
		a.conclude(now)
		return
	}
	a.began, a.groups = now, nil
	for i := range a.request.Claims {
		to := a.homeOfKey(a.request.Claims[i].Key)
		at, found := slices.BinarySearchFunc(a.groups, to, func(g claimGroup, to candidate) int { return cmp.Compare(g.seed, to.seed) })
		if !found {
			a.groups = slices.Insert(a.groups, at, claimGroup{candidate: to})
		}
		a.groups[at].claims = append(a.groups[at].claims, i)
	}
	a.ask(now, 0)
}

func (a *acquisition) ask(now bucket.Micros, group int) {
	r := a.request
	switch {
	case a.job.cancelled && a.step == wire.Take && !a.spent(group):
		refuse(r, bucket.ReasonLimit)
	case group < len(a.groups):
		a.askGroup(now, group)
		return
	case r.Call.Op == bucket.OpHold && now-a.began > partGrace/2: // the first parts would not outlast the hold
		a.job.patientUntil = now
		a.pass(now)
		return
	default:
		r.Allowed = true
	}
	a.conclude(now)
}

// spent reports whether a check's only home has charged it, once so many groups have answered.
func (a *acquisition) spent(groups int) bool {
	return a.request.Call.Op == bucket.OpCheck && len(a.groups) == 1 && groups == 1
}

func (a *acquisition) askGroup(now bucket.Micros, group int) {
	r, g := a.request, a.groups[group]
	if boot, answers := a.reach(g.seed); boot != g.boot || !answers { // it has gone while others were asked
		a.pass(now)
		return
	}
	sub := &bucket.Request{Call: r.Call}
	sub.Call.Grace = partGrace
	if a.step == wire.Keep {
		sub.Call.TTL = max(0, a.until-now)
	}
	if sub.Call.Op == bucket.OpCheck && len(a.groups) > 1 {
		sub.Call.Op = bucket.OpHold
	}
	if later := len(a.groups) - 1 - group; later > 0 && a.step == wire.Take {
		sub.Call.Grace = min(partGrace+max(0, a.job.patientUntil-now)+bucket.Micros(later)*max(strictWait(r), stallAfter), bucket.MaxTTL)
	}
	step := a.step
	if step == wire.Take && a.asked[g.claims[0]] == g.seed {
		step = wire.Retake
	}
	for _, i := range g.claims {
		if a.asked[i] != g.seed {
			a.drop(now, i, a.asked[i], a.keepers[i])
		}
		a.asked[i], sub.Claims = g.seed, append(sub.Claims, r.Claims[i])
	}
	a.Engine.step(now, a.job, g.boot, step, sub, func(now bucket.Micros, done bool) {
		if !done {
			a.pass(now)
			return
		}
		for at, i := range g.claims {
			r.Claims[i].Outcome = sub.Claims[at].Outcome
		}
		if sub.Allowed {
			a.ask(now, group+1)
		} else {
			r.Allowed, r.Call.Conflict = false, sub.Call.Conflict
			a.conclude(now)
		}
	})
}

// drop frees a claim at an agent, unless that is the one which is to keep it.
func (a *acquisition) drop(now bucket.Micros, claim int, at, keeper uint64) {
	if boot, _ := a.reach(at); boot != 0 && at != keeper {
		r := &bucket.Request{Call: bucket.Call{Op: bucket.OpRelease, ID: a.request.Call.ID}, Claims: slices.Clone(a.request.Claims[claim : claim+1])}
		a.Engine.step(now, nil, boot, wire.Drop, r, func(bucket.Micros, bool) {})
	}
}

// conclude leaves each claim with one keeper: the one that was asked or, after a denial, the one from before.
func (a *acquisition) conclude(now bucket.Micros) {
	if a.request.Allowed {
		a.asked, a.keepers = a.keepers, a.asked
	}
	finish := func(now bucket.Micros) {
		for i := range a.keepers {
			a.drop(now, i, a.asked[i], a.keepers[i])
		}
		a.then(now, a)
	}
	// A part that moves takes its tokens out of the new home's strict lease, from under any local leases.
	if a.request.Allowed && a.step == wire.Keep && strictWait(a.request) != bucket.Never && !slices.Equal(a.asked, a.keepers) {
		a.agenda.start(new(timer), now+home.LocalTTL, finish)
	} else {
		finish(now)
	}
}

// note records in a hold where its parts are, but for those that are here.
func (a *acquisition) note(h *hold) {
	for i, keeper := range a.keepers {
		claim := &a.request.Claims[i]
		tokens := claim.Policy.Holds(claim.Cost)
		lacked := a.step == wire.Take && claim.Outcome.Reason != bucket.ReasonNone
		if tokens > 0 && !lacked && !h.keeps(claim.Key) {
			h.setPart(partElsewhere(claim.Key, claim.Policy, min(tokens, bucket.MaxTokens), keeper))
		}
	}
}

// check decides a patient check at its buckets' homes. If those are several, it is a hold that is committed at once.
func (e *Engine) check(now bucket.Micros, j *job) {
	r := j.request
	binary.LittleEndian.PutUint64(r.Call.ID[:], uint64(e.config.Self.Boot))
	binary.LittleEndian.PutUint64(r.Call.ID[8:], uint64(e.peers.nextSerial()))
	a := &acquisition{Engine: e, job: j, step: wire.Take, request: r, then: func(now bucket.Micros, a *acquisition) {
		if r.Allowed && len(a.groups) > 1 {
			var ends endings
			for i, claim := range r.Claims {
				if boot, _ := e.reach(a.keepers[i]); boot != 0 && claim.Outcome.Reason == bucket.ReasonNone {
					ends.at(boot, r.Call).add(claim, nil)
				}
			}
			e.endAt(now, wire.End, ends, nil, func(bucket.Micros) {})
		}
		e.finish(now, j)
	}}
	a.start(now)
}
