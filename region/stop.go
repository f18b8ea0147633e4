package region

import (
	"context"
	"sync"
	"time"
)

// The waits of a stop. They are short, since Docker kills a process after ten seconds by default.
const (
	answerWait   = 2 * time.Second
	handoverWait = 2 * time.Second
	flushWait    = 3 * time.Second
	leaveWait    = 500 * time.Millisecond
)

// Stop answers the requests in flight, hands buckets to their next homes, reports usage to the
// ledger and writes the journal. Each wait is bounded, and one that runs out is logged. If ctx
// ends first, Stop waits for no one else, frees everything and returns ctx's error.
func (a *Agent) Stop(ctx context.Context) error {
	a.stopping.Do(func() {
		a.log.Info("agent stopping")
		a.stop(ctx)
		a.log.Info("agent stopped")
	})
	return ctx.Err()
}

// stop also undoes a start that failed half way.
func (a *Agent) stop(ctx context.Context) {
	a.endTakeOvers(ctx)
	if a.xds != nil {
		a.xds.Close()
	}
	if a.follower != nil {
		a.follower.Close()
	}
	if a.successor != nil {
		a.yield(ctx, a.successor)
	} else {
		a.leave(ctx)
	}

	peers, ledger := a.world.peers.Load(), a.world.ledger.Load()
	a.engine.Close(a.world.now())
	var ending sync.WaitGroup
	ending.Go(func() { a.endUsage(ctx) })
	ending.Go(func() { a.endAudit(ctx) })
	if ledger != nil {
		ending.Go(func() { a.leaveRoster(ctx) })
		pollFor(ctx, flushWait, func() bool { return a.engine.Flushed() || a.stats().Outage })
		if !a.engine.Flushed() {
			a.log.Warn("stopping with usage that the ledger has not acknowledged", "kept_in_journal", a.journal != nil)
		}
	}
	ending.Wait()
	if a.journal != nil {
		a.journal.Close()
	}
	if a.successor != nil {
		a.bequeath(ctx, a.successor)
	}

	if peers != nil {
		peers.Close()
	}
	if ledger != nil {
		a.engine.End(a.world.now())
		ledger.Close()
	}
	a.endLoops()
	a.loops.Wait()
	if a.catalogLink != nil {
		a.catalogLink.Close()
	}
	if a.admin != nil {
		a.admin.Close()
	}
}

// endTakeOvers lets a predecessor finish, and breaks off a take-over that has not reached its cutover.
func (a *Agent) endTakeOvers(ctx context.Context) {
	a.endSuccession()
	if p := a.predecessor; p != nil {
		if isClosed(p.committed) {
			pollFor(ctx, syncWait, p.hasEnded)
		}
		p.link.Close()
		<-p.ended
		p.closeFiles()
	}
	a.succession.Wait()
}

// leave is the first half of a stop with no successor.
func (a *Agent) leave(ctx context.Context) {
	a.serving.Store(false)
	a.closeDoors(ctx)
	a.restoring.Wait()
	if p := a.predecessor; p != nil && !isClosed(p.committed) {
		return // the buckets are still the predecessor's
	}
	a.engine.Leave(a.world.now())
	if a.gossip != nil {
		if !pollFor(ctx, handoverWait, a.engine.Quiet) {
			a.log.Warn("stopping before every peer has answered")
		}
		a.departing.Store(true)
		a.gossip.Close()
	}
}

func (a *Agent) closeDoors(ctx context.Context) {
	if a.control != nil {
		a.control.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	if err := a.doors.Shutdown(ctx); err != nil {
		a.log.Warn("stopping before every request was answered", "error", err)
	}
	for _, listener := range a.listeners {
		listener.Close() // Shutdown knows only those that are being served
	}
	a.closeSyslog(ctx)
}
