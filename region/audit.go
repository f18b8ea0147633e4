package region

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/sync/audit"
	"github.com/quotasync/quotasync/sync/hub/usage"
)

// AuditConfig describes the audit trail, which needs NATS.
type AuditConfig struct {
	// Mode is empty for no trail.
	Mode audit.Mode
	// Backlog is how many bytes may wait for JetStream.
	Backlog int64
}

// An auditor is the observer that feeds the trail. Its log is set before the doors open, if at all.
type auditor struct{ log atomic.Pointer[audit.Log] }

func (a *Agent) runAudit(context.Context) error {
	switch {
	case a.config.Audit.Mode == "":
		return nil
	case !a.config.NATS.Given():
		return errors.New("an audit trail needs NATS")
	}
	log, err := audit.Open(audit.Config{
		Mode: a.config.Audit.Mode, Backlog: cmp.Or(a.config.Audit.Backlog, audit.DefaultBacklog),
		NATS: a.config.NATS, Prefix: a.config.Prefix, Boot: a.self.Boot, Region: a.self.Region, Agent: a.self.Name, Logger: a.log,
	})
	a.auditor.log.Store(log)
	return err
}

// endAudit stores the rest of the trail, once the doors are shut.
func (a *Agent) endAudit(ctx context.Context) {
	if log := a.auditor.log.Load(); log != nil {
		ctx, cancel := context.WithTimeout(ctx, flushWait)
		defer cancel()
		log.Close(ctx)
	}
}

// ReadsAttributes implements [door.AttributeObserver].
func (*auditor) ReadsAttributes() {}

// Saw implements [door.Observer].
func (a *auditor) Saw(c *door.Check, name door.Name, received time.Time) {
	log, request, answer := a.log.Load(), &c.Request, &c.Answer
	if !log.Wants(answer.Allowed) && request.Want == 0 {
		return
	}
	d := audit.Decision{
		At: bucket.Micros(received.UnixMicro()), Allowed: answer.Allowed, Count: 1, Cost: c.Cost, Door: name.String(), Attributes: c.Attributes,
		Rule: answer.Rule, Reason: answer.Reason.String(), Limit: answer.Limit, Remaining: answer.Remaining, RetryAfter: answer.RetryAfter,
	}
	for i := range request.Claims {
		if claim := &request.Claims[i]; request.Force {
			d.Rule = claim.Policy.Rule // the answer names no rule on trial
		} else if claim.Role == bucket.Shadow && claim.Outcome.Reason != bucket.ReasonNone {
			d.Shadow = claim.Policy.Rule
		}
	}
	switch {
	case request.Call.Repeat || c.Fault() != nil: // it has had no effect
		return
	case request.Call.Op != bucket.OpCheck:
		describeCall(&d, c)
	case request.Force:
		d.Kind = audit.Adjust
	case request.Want > 0 && !answer.Allowed:
		d.Kind, d.Count = audit.Lease, 1+request.Denied
	case request.Want > 0:
		d.Kind = audit.Lease
		if request.Denied > 0 {
			refused := d
			refused.Allowed, refused.Count = false, request.Denied
			log.Record(&refused, c.Rules)
		}
		log.RecordLease(&d, c.Rules, request.Lease)
		return
	}
	log.Record(&d, c.Rules)
}

var kindOfOp = [...]audit.Kind{
	bucket.OpHold: audit.Hold, bucket.OpCommit: audit.Commit, bucket.OpRenew: audit.Renew, bucket.OpRelease: audit.Release, bucket.OpAdjust: audit.Adjust,
}

// describeCall adds what a call with an id has. A commit's answer names no rule, so its record has the one that charged most.
func describeCall(d *audit.Decision, c *door.Check) {
	call := &c.Request.Call
	d.Kind, d.CallID, d.Found = kindOfOp[call.Op], c.ID, call.Found
	if call.Op != bucket.OpCommit {
		return
	}
	var most bucket.Tokens
	for i := range c.Request.Claims {
		if claim := &c.Request.Claims[i]; claim.Cost > most && !claim.Policy.Slots {
			d.Rule, most = claim.Policy.Rule, claim.Cost
		}
	}
}

// sawExpiry records what each metered rule bills for a hold that ran out. It runs under the engine's lock.
func (a *auditor) sawExpiry(at bucket.Micros, id bucket.ID, tallies []bucket.Tally) {
	log := a.log.Load()
	if log == nil || !log.Wants(true) {
		return
	}
	for _, tally := range tallies {
		d := audit.Decision{At: at, Kind: audit.Expiry, Allowed: true, Count: 1, Cost: tally.Cost, Limit: -1, Remaining: -1, CallID: audit.Digest(id)}
		d.Rule, d.Attributes = usage.DescribeTally(tally.Key)
		log.Record(&d, nil)
	}
}
