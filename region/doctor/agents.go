package doctor

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"syscall"
	"time"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/region/observe/overview"
	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/uplink"
)

const (
	noRules      = "there are no rules, so every check is an error"
	rulesRefused = "the latest rules were refused, and the last good set is in force"
	mendRules    = "Mend the file, which 'quotasync rules validate' checks, or what the xDS server sends. For a pushed set, run 'quotasync rules rollback --wait'."
)

// agentSymptoms are among the reasons for which an agent is degraded.
var agentSymptoms = []symptom{
	{[]string{noRules}, Fault, "no_rules", "Give the agent --rules PATH, or run 'quotasync rules push PATH'. With --xds it waits for that server's first good set."},
	{[]string{rulesRefused}, Fault, "rules_refused", mendRules},
	{[]string{"no rules are coming from the xDS server"}, Warning, "xds_disconnected", "Start that server, or correct --xds, --xds-node or the certificates. Any set that it last sent stays in force."},
	{[]string{"a TLS file of --listen was refused"}, Warning, "tls_file_refused", "It is broken, or has expired: renew it. The agent's log has the error."},
	{[]string{"there is no connection to NATS"}, Fault, "agent_no_nats", "Check the agent's --nats, and the way there. Restart it only to correct a flag: it holds usage that it has not reported."},
	{[]string{"NATS is connected, so check"}, Fault, "agent_no_ledger", "Mend any fault below, or the link from the region's NATS to the hub. Restart the agent only to correct a flag."},
	{[]string{"the journal cannot be written"}, Fault, "journal_unwritable", "Free the disk of --state-dir, or give the agent's user the folder."},
	{[]string{"requests were denied for", "part of the ledger fails", "Redis has no room"}, Fault, "agent_degraded", "Mend any fault below. docs/operate.md goes on from the symptom."},
	{[]string{"is not in the rules' regions"}, Warning, "region_unlisted", "Correct the agent's --region, or add it to the rules' regions."},
	{[]string{"the table of keys is full"}, Warning, "keys_full", "'quotasync top' shows whose traffic it is."},
}

func judgeAgents(f *findings, d *deployment) {
	judgePorts(f, d)
	judgeSilence(f, d)
	live, regions, holders, unasked := d.liveAgents(), map[string]bool{}, map[string][]string{}, 0
	for _, a := range live {
		judgeTroubles(f, a)
		judgeLink(f, d, a)
		regions[a.region] = true
		if a.rules != "" {
			holders[a.rules] = append(holders[a.rules], a.name)
		}
		if !a.asked {
			unasked++
		}
	}
	if len(holders) > 1 {
		f.warn("rules_differ", "", "agents have different rules: "+whoHasWhat(holders), "Unless a change is under way, give all the same files, or have all follow the pushed set.")
	}
	if unasked > 0 {
		f.skip("only the roster tells of "+userfile.Plural(unasked, "agent"), "Give a connected agent's port as --admin: it asks the others what troubles them.")
	}
	if d.unlisted > 0 {
		f.skip(userfile.Plural(d.unlisted, "further agent")+" did not fit in the lists", "The alerts cover a fleet of any size.")
	}
	switch {
	case len(live) > 0:
		f.pass("%s in %s", userfile.Plural(len(live), "agent"), Some(slices.Sorted(maps.Keys(regions))))
	case len(f.all) > 0:
	case d.survey.Roster != nil:
		f.warn("no_agents", "", "the ledger has heard no agent for a minute", "Start agents with this --nats and --prefix.")
	default:
		d.skipForHub(f, "an agent's port as --admin")
	}
}

// judgePorts covers those of workers too, as a port that does not answer cannot be told apart.
func judgePorts(f *findings, d *deployment) {
	for _, p := range d.Ports {
		absent := errors.Is(p.Err, syscall.ECONNREFUSED) || errors.Is(p.Err, ErrForeign)
		switch {
		case p.Err != nil && (p.Expected || !absent):
			f.fault("admin_unreachable", p.Addr, fmt.Sprintf("no agent or worker answers: %.120s", p.Err), "Start it, or correct --admin. By default that port is open only on loopback.")
		case p.Agent != nil && p.Agent.Ledger == uplink.Connected && (p.View == nil || p.View.Scope != overview.ScopeFleet):
			f.skip("the agent at "+p.Addr+" gave no view of the others", "'quotasync status --fleet' says why. It takes over a second, so raise a short --timeout.")
		}
	}
}

func judgeTroubles(f *findings, a *agent) {
	for _, reason := range a.degraded {
		if reason == rulesRefused && a.status != nil {
			reason += ": " + firstLine(a.status.Rules.Error)
		}
		switch {
		case slices.ContainsFunc(gossipSymptoms, func(s symptom) bool { return s.shownBy(reason) }):
		case f.match(agentSymptoms, a.name, reason):
		default: // it may be of a later release
			level := Warning
			if slices.Contains(a.severe, reason) {
				level = Fault
			}
			f.add(level, "agent_degraded", a.name, reason, "See 'quotasync status' and the log on its host.")
		}
	}
	switch {
	case a.asked:
	case len(a.entries) > 0 && a.entries[0].Refusal != "":
		f.fault("rules_refused", a.name, rulesRefused+": "+firstLine(a.entries[0].Refusal), mendRules)
	case len(a.entries) > 0 && a.rules == "":
		f.match(agentSymptoms, a.name, noRules)
	}
}

// judgeLink sees whether the agent shares its limits with the hub that was found.
func judgeLink(f *findings, d *deployment, a *agent) {
	if len(a.entries) > 0 && !d.unheard(a.entries[0].HeardAt) && a.entries[0].Lags(d.survey.Roster.Head.Mark) {
		f.warn("agent_behind", a.name, "it lacks the latest rules, plans or overrides", "Just after a change that is normal. If it lasts, see the agent's log.")
	}
	switch s := a.status; {
	case s == nil || len(d.workers) == 0:
	case s.Ledger == uplink.Embedded:
		f.fault("agent_alone", a.name, "it has no --nats, so it gives out each whole limit by itself", "Give it the hub's --nats.")
	case s.Prefix != "" && !slices.ContainsFunc(d.workers, func(w hub.Status) bool { return w.Prefix == s.Prefix || w.Prefix == "" && d.Prefix == s.Prefix }):
		f.fault("prefix_mismatch", a.name, fmt.Sprintf("its --prefix is %s, which no worker has", s.Prefix), "Give agents and workers the same --prefix.")
	}
}

// judgeSilence leaves drained regions alone: the operator knows of those.
func judgeSilence(f *findings, d *deployment) {
	drained, heardAt, cut := map[string]bool{}, map[string]time.Time{}, map[string]bool{}
	for _, w := range d.workers {
		for _, r := range w.Regions {
			drained[r.Name] = drained[r.Name] || r.Drained
			if r.HeardAt.After(heardAt[r.Name]) {
				heardAt[r.Name] = r.HeardAt
			}
		}
	}
	for name, at := range heardAt {
		cut[name] = d.unheard(at)
	}
	for _, p := range d.Ports {
		if p.View != nil && p.View.Scope == overview.ScopeFleet {
			for _, r := range p.View.Regions {
				drained[r.Name], cut[r.Name] = r.Drained, r.State == overview.RegionCut
			}
		}
	}
	for _, a := range d.liveAgents() { // a worker on standby has an old list
		cut[a.region] = false
	}
	for _, name := range slices.Sorted(maps.Keys(cut)) {
		if cut[name] && !drained[name] {
			f.fault("region_silent", name, "the ledger no longer hears this region, which is cut off or down",
				"Mend its link or start its agents. If it takes no traffic, run 'quotasync region drain NAME'.")
		}
	}
	for _, a := range d.agents {
		if d.silent(a) && !cut[a.region] && !drained[a.region] {
			f.fault("agent_silent", a.name, "it has gone silent without a clean stop", "Run doctor on its host, or take its proxy out of the load balancer.")
		}
	}
}
