package region

import (
	"context"
	"time"

	"github.com/quotasync/quotasync/sync/wire"
)

// restoreWait lets a small journal be restored whole before the start goes on. The answers are the same either way.
const restoreWait = 50 * time.Millisecond

// restore indexes the journal, takes over its usage, and has its buckets restored in the background, or as requests ask for them.
func (a *Agent) restore(context.Context) error {
	if a.journal == nil || a.predecessor != nil && a.predecessor.sharesState {
		return nil
	}
	archive, err := a.journal.Index()
	if err != nil {
		return err
	}
	restoration, done := a.engine.BeginRestore(a.world.now(), archive, archive.Holds), make(chan struct{})
	a.restoring.Go(func() {
		defer close(done)
		defer archive.Close()
		began := time.Now()
		err := archive.Each(func(at int64, entry *wire.JournalEntry) { restoration.Take(a.world.now(), at, entry) })
		if err != nil {
			a.log.Error("some buckets in the journal are lost", "error", err)
		}
		restoration.End(a.world.now())
		a.log.Info("journal restored", "entries", a.journal.Stats().Restored, "took", time.Since(began).Round(time.Millisecond).String())
	})
	if a.predecessor != nil { // whose buckets replace these
		<-done
	}
	select {
	case <-done:
	case <-time.After(restoreWait):
	}
	a.restoreUsage(a.journal.TakeRecords())
	return nil
}
