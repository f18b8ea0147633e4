package doctor

import (
	"maps"
	"slices"

	"github.com/quotasync/quotasync/region/cluster/gossip"
	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/uplink"
)

const mendPool = "Check that all have the same --key-file, that --join names another agent, and that TCP and UDP reach --gossip."

// gossipSymptoms are among the reasons for which an agent is degraded.
var gossipSymptoms = []symptom{
	{[]string{"are not in its gossip pool"}, Fault, "gossip_split", mendPool},
	{[]string{"the key file was refused"}, Warning, "key_file_refused", "Mend --key-file before the agent next starts. Its log has the error."},
}

func judgeGossip(f *findings, d *deployment) {
	split := map[string][]string{}
	for _, w := range d.workers {
		maps.Copy(split, w.SplitRegions)
	}
	for _, name := range slices.Sorted(maps.Keys(split)) {
		f.fault("gossip_split", name, "these agents are in separate pools, and each pool admits its own burst: "+Some(split[name]), mendPool)
	}
	live := d.liveAgents()
	for _, a := range live {
		apart := split[a.region] != nil
		for _, reason := range a.degraded {
			outsiders := gossipSymptoms[0].shownBy(reason)
			apart = apart || outsiders
			if !outsiders || split[a.region] == nil {
				f.match(gossipSymptoms, a.name, reason)
			}
		}
		if len(a.entries) > 1 && !d.unheard(a.entries[1].HeardAt) {
			f.fault("name_taken", a.name, "several agents have this name, so gossip takes them for one", "Give each its own --name.")
		}
		if a.status != nil {
			explainPool(f, a, apart)
		}
	}
	// Workers of an earlier release have no version, and do not say.
	hubKnows := slices.ContainsFunc(d.workers, func(w hub.Status) bool { return w.Version != "" && w.NATS == "connected" && !w.Standby })
	switch {
	case len(f.all) > 0:
	case hubKnows && len(live) > 0:
		f.pass("the ledger hears one pool in each region")
	case slices.ContainsFunc(live, func(a *agent) bool { return a.link == uplink.Connected }):
		f.pass("no agent that was asked knows of one outside its pool")
	case slices.ContainsFunc(live, func(a *agent) bool { return a.asked }):
		f.skip("not checked, as only a ledger that answers can see a split pool", "Compare the members in 'quotasync status' with the region's agents.")
	default:
		d.skipForHub(f, "an agent's port as --admin")
	}
}

// explainPool finds why an agent is apart from others of its region. With no ledger, only its refusals show that it is.
func explainPool(f *findings, a *agent, apart bool) {
	s := a.status
	switch gossips := slices.ContainsFunc(s.Members, func(m gossip.Member) bool { return m.Peer != "" }); {
	case apart && !gossips:
		f.fault("gossip_off", a.name, "it does not gossip", "Give it --gossip, --peer, --key-file, and another agent of the region as --join.")
	case s.GossipRefusals > 0 && (apart || len(s.Members) == 1):
		level := Warning
		if apart {
			level = Fault
		}
		f.add(level, "gossip_key", a.name, "it has refused gossip, as it does from an agent with another key", "Give every agent of the region the same --key-file.")
	}
}
