package region

import (
	"sync"
	"sync/atomic"

	"github.com/quotasync/quotasync/region/admission"
	"github.com/quotasync/quotasync/region/cluster/takeover"
	"github.com/quotasync/quotasync/sync/wire"
)

// routes are the engine's world, with the ways to the other agent of a take-over.
//
// From the cutover the old agent decides nothing itself. It asks the new one as it would any home, and relays the asks of
// peers that have yet to learn of the change. The new engine knows them all by their negated boot ids, and so answers the same way back.
type routes struct {
	*world
	self                   int64
	predecessor, successor atomic.Pointer[route]
	// cutover is held for reading while the engine hears of its peers, so that it is retired before or after.
	cutover sync.RWMutex
}

type route struct {
	*takeover.Link
	boot int64
}

func (r *route) send(boot int64, message *wire.PeerMessage) {
	r.Send(takeover.KindPeer, takeover.AppendPeer(nil, boot, message))
}

// SendPeer implements [engine.World].
func (r *routes) SendPeer(boot int64, message *wire.PeerMessage) {
	switch successor := r.successor.Load(); {
	case boot < 0:
		r.predecessor.Load().send(-boot, message)
	case successor != nil && message.Leaving && message.Handover == nil: // peers would move its buckets to each other
	case successor != nil && boot == successor.boot:
		successor.send(r.self, message)
	default:
		r.world.SendPeer(boot, message)
	}
}

// hearPeer gives a peer's message to the engine that it concerns. A settlement or a cancellation may be for either.
func (a *Agent) hearPeer(from int64, message *wire.PeerMessage) {
	a.routes.cutover.RLock()
	defer a.routes.cutover.RUnlock()
	forHome := message.Ask != nil || message.Adjust != nil || message.Handover != nil || message.Ping != 0 || message.Call != nil || message.Spending != nil
	if successor := a.routes.successor.Load(); successor != nil && (forHome || message.Settle != nil || message.Cancel != 0) {
		successor.send(from, message)
		if forHome {
			return
		}
	}
	a.engine.HearPeer(a.world.now(), from, message)
}

// A settler passes on the settlements of leases that the predecessor may have given.
type settler struct {
	*admission.Filter
	agent *Agent
}

func (s settler) Settle(lease uint64, used, denied int64) bool {
	open := s.Filter.Settle(lease, used, denied)
	if from := s.agent.predecessor; !open && from != nil && !from.hasEnded() {
		from.link.SendJSON(takeover.KindSettle, takeover.Settle{Lease: lease, Used: used, Denied: denied})
		return true
	}
	return open
}
