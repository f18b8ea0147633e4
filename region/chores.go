package region

import (
	"context"
	"time"

	"github.com/quotasync/quotasync/sync/bus"
)

// choreEvery is a multiple of the engine's tick. Waking the process is most of what an idle agent costs, so the chores share that tick's.
const choreEvery = 300 * time.Millisecond

// runChores does the small jobs that need no timer of their own, until ctx ends.
func (a *Agent) runChores(ctx context.Context) {
	logOutage, logHandshakes := a.outageLogger(), a.handshakeLogger()
	for ctx.Err() == nil {
		a.setHostTime()
		a.board.Sweep(a.ledgerNow())
		logOutage()
		logHandshakes()
		a.awaitChore(ctx)
	}
}

// awaitChore sleeps until the chores are next due, and reports whether that came before ctx ended.
func (a *Agent) awaitChore(ctx context.Context) bool {
	return bus.Pause(ctx, choreEvery-time.Since(a.world.started)%choreEvery)
}

// poll waits until done or until ctx ends, and reports which.
func poll(ctx context.Context, done func() bool) bool {
	for !done() {
		if ctx.Err() != nil {
			return false
		}
		time.Sleep(2 * time.Millisecond)
	}
	return true
}

func pollFor(ctx context.Context, wait time.Duration, done func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return poll(ctx, done)
}
