package doctor

import (
	"errors"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/bus"
)

func judgeLedger(f *findings, d *deployment) {
	var standby []string
	for _, w := range d.workers {
		if w.Standby {
			standby = append(standby, w.Name)
		}
		for _, reason := range w.Degraded {
			switch {
			case w.Webhook != nil && slices.Contains(w.Webhook.Problems, reason):
				f.warn("webhook_failing", w.Name, reason, "Repair the receiver. Events wait for it, and limits are not affected.")
			case w.RedisError == "" && !slices.ContainsFunc(redisSymptoms, func(s symptom) bool { return s.shownBy(reason) }):
				f.warn("worker_degraded", w.Name, reason, "If it lasts, see the worker's log.")
			}
		}
	}
	s := d.survey
	for _, name := range standby {
		// Only through NATS is it known that no other worker serves.
		if len(standby) == len(d.workers) && s.RosterErr != nil {
			f.fault("workers_standby", name, "no worker can use Redis, so every agent is in an outage", "Mend Redis. Workers then go on by themselves.")
		} else {
			f.warn("workers_standby", name, "it is on standby, and leaves its work to any others", "Mend its way to Redis. It then goes on by itself.")
		}
	}
	switch {
	case s.RosterErr == nil, f.has(Fault):
	case errors.Is(s.RosterErr, nats.ErrPermissionViolation):
		f.skip("this NATS login may not read the roster", "Give it the viewer's role from deploy/nats/permissions.conf.")
	case errors.Is(s.RosterErr, bus.ErrNoAnswer) && len(s.Workers) == 0:
		f.fault("no_worker", "", fmt.Sprintf("no worker answers on NATS under the prefix %s", d.Prefix), "Start 'quotasync ledger' with this --nats and --prefix, or correct them here.")
	default:
		f.fault("worker_failing", "", "a command fails: "+s.RosterErr.Error(), "Mend any fault of Redis. Else look for a worker that hangs, and end it.")
	}
	if s.Roster != nil && s.WorkersErr != nil {
		f.skip("the workers do not describe themselves: "+s.WorkersErr.Error(), "Upgrade them, and let this login publish to "+d.Prefix.Admin("ready")+"; or give their ports as --admin.")
	}
	switch ready := len(d.workers) - len(standby); {
	case ready > 0:
		f.pass("%s ready", userfile.Plural(ready, "worker"))
	case s.Roster != nil:
		f.pass("a worker answers")
	case len(f.all) == 0:
		d.skipForHub(f, "a worker's port as --admin")
	}
}
