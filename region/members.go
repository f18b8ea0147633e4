package region

import (
	"context"
	"fmt"
	"slices"
	"sort"

	"github.com/quotasync/quotasync/region/cluster/gossip"
	"github.com/quotasync/quotasync/region/cluster/takeover"
	"github.com/quotasync/quotasync/region/cluster/transport"
	"github.com/quotasync/quotasync/region/core/engine"
)

func (a *Agent) joinRegion(ctx context.Context) error {
	a.loops.Go(func() { a.keys.Watch(ctx) })
	if !a.config.gossips() {
		return nil
	}
	if addr := a.config.exposedAddr(); addr != "" {
		a.log.Warn("gossip and leases are neither encrypted nor authenticated, as --insecure allows", "address", addr)
	}
	port, err := a.openPort(takeover.PeerPort, a.config.peerAddr())
	if err != nil {
		return fmt.Errorf("open the peer port: %w", err)
	}
	a.world.peers.Store(transport.Serve(port, transport.Config{
		Boot: a.self.Boot, Region: a.self.Region, Prefix: a.config.Prefix, Keys: a.keys, Logger: a.log,
		OnMessage: a.hearPeer, OnDown: a.peerDown,
	}))
	if p := a.predecessor; p != nil { // peers would turn to this agent at once
		return gossip.Check(a.gossipConfig(nil), p.offer.GossipPort)
	}
	return a.startGossip(nil)
}

// joinInPlace joins the pool after a take-over, once the predecessor has closed its port.
func (a *Agent) joinInPlace(context.Context) error {
	p := a.predecessor
	if p == nil || !a.config.gossips() {
		return nil
	}
	select {
	case <-p.gossipFree:
	case <-p.ended:
	}
	if err := a.startGossip(p.pool.Addrs); err != nil {
		return err
	}
	a.setPeers(a.neighbours()) // even if it has found none of the predecessor's
	return nil
}

func (a *Agent) gossipConfig(known []string) gossip.Config {
	return gossip.Config{
		Self: gossip.Member{Name: a.self.Name, Region: a.self.Region, Peer: a.world.peers.Load().Addr(), Boot: uint64(a.self.Boot), Holds: true},
		Bind: a.config.gossipAddr(), Advertise: a.config.Advertise, Seeds: a.config.Join, Known: known,
		Keys: a.keys, OnRefusal: func() { a.gossipRefusals.Add(1) }, OnChange: a.changeMembers, Logger: a.log,
	}
}

func (a *Agent) startGossip(known []string) (err error) {
	if a.gossip, err = gossip.Start(a.gossipConfig(known)); err != nil {
		return err
	}
	a.log.Info("gossiping", "gossip", a.gossip.Addr(), "peer", a.gossip.Self().Peer, "encrypted", a.keys != nil)
	return nil
}

func (a *Agent) neighbours() []gossip.Member {
	a.mu.Lock()
	defer a.mu.Unlock()
	return neighbourhood(a.members, a.self.Region)
}

// changeMembers keeps a.members in order. The engine hears only of what concerns it: a change in this
// region, or another region that appears or goes.
func (a *Agent) changeMembers(left, joined []gossip.Member) {
	a.mu.Lock()
	before := neighbourhood(a.members, a.self.Region)
	a.members = withChanges(a.members, left, joined)
	after := neighbourhood(a.members, a.self.Region)
	for _, m := range joined {
		delete(a.outsiders, int64(m.Boot))
	}
	a.mu.Unlock()
	if !slices.Equal(before, after) {
		a.setPeers(after)
		a.leadBy(after)
	}
}

func withChanges(members, left, joined []gossip.Member) []gossip.Member {
	for _, m := range slices.Concat(left, joined) {
		if i, found := slices.BinarySearchFunc(members, m, gossip.Compare); found {
			members = slices.Delete(members, i, i+1)
		}
	}
	// In order, so that the first join of a large pool only appends.
	for _, m := range slices.SortedFunc(slices.Values(joined), gossip.Compare) {
		i, _ := slices.BinarySearchFunc(members, m, gossip.Compare)
		members = slices.Insert(members, i, m)
	}
	return members
}

// neighbourhood returns the members of one region, and for each other region one with no name.
func neighbourhood(members []gossip.Member, region string) (near []gossip.Member) {
	for len(members) > 0 {
		name := members[0].Region
		end := sort.Search(len(members), func(i int) bool { return members[i].Region != name })
		if name == region {
			near = append(near, members[:end]...)
		} else {
			near = append(near, gossip.Member{Region: name})
		}
		members = members[end:]
	}
	return near
}

func (a *Agent) setPeers(members []gossip.Member) {
	a.routes.cutover.RLock()
	defer a.routes.cutover.RUnlock()
	if a.routes.successor.Load() != nil { // the engine would forget it
		return
	}
	all, addrs := make([]engine.Member, len(members)), map[int64]string{}
	for i, m := range members {
		all[i] = engine.Member{Name: m.Name, Region: m.Region, Boot: int64(m.Boot), Holds: m.Holds}
		if m.Region == a.self.Region && m.Name != a.self.Name {
			addrs[all[i].Boot] = m.Peer
		}
	}
	a.world.peers.Load().SetPeers(addrs) // first, since the engine hands buckets over at once
	a.engine.SetMembers(a.world.now(), all)
}

func (a *Agent) peerDown(boot int64) {
	// Peers hang up on an agent that leaves the pool, and must still get its last handovers.
	if !a.departing.Load() {
		a.engine.PeerDown(a.world.now(), boot)
	}
}
