package region

import (
	"context"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/admission"
	"github.com/quotasync/quotasync/region/state/journal"
	"github.com/quotasync/quotasync/sync/hub/bans"
	"github.com/quotasync/quotasync/sync/hub/usage"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// openAdmission makes the filter, through which the doors see the buckets.
func (a *Agent) openAdmission() {
	a.board = bans.NewBoard(a.self.Boot)
	a.board.OnReset = func(reset bans.Reset) { a.engine.Reset(a.world.now(), reset.Key, reset.At) }
	if a.config.NATS.Given() {
		run := usage.Run{Boot: a.self.Boot, Name: a.self.Name, Region: a.self.Region, StartedMS: time.Now().UnixMilli()}
		a.usage = usage.NewTable(run, a.config.MaxKeys, a.config.StateDir != "")
		a.uplink.Topics = [wire.Topics]uplink.Topic{wire.Bans: a.board, wire.Usage: a.usage}
	}
	a.filter = admission.New(admission.Config{Buckets: buckets{a.engine, a.world}, Now: a.ledgerNow, Board: a.board, Usage: a.usage})
}

func (a *Agent) billExpired(at bucket.Micros, id bucket.ID, tallies []bucket.Tally) {
	a.auditor.sawExpiry(at, id, tallies)
	if a.usage != nil {
		a.usage.AddOnce(time.UnixMicro(int64(at)), id, tallies, true)
	}
}

func (a *Agent) noteMetering(set *rules.Set) {
	switch {
	case !set.Metered():
	case a.usage != nil:
		a.usage.Announce()
	default:
		a.log.Warn("rules have `meter: true`, but no usage is kept without a ledger; give the agent --nats")
	}
}

func (a *Agent) restoreUsage(records [][]byte) {
	if a.usage == nil {
		a.keptRecords = append(a.keptRecords, records...)
		return
	}
	if err := a.usage.Restore(records); err != nil {
		a.log.Error("some metered usage in the journal cannot be read, and is lost", "error", err)
	}
}

// heldRecords is an earlier run's usage, which an agent without a ledger keeps for one that has.
type heldRecords [][]byte

func (heldRecords) Changes(func([][]byte)) {}

func (h heldRecords) All(emit func([][]byte)) { emit(h) }

func (a *Agent) usageRecords() journal.Records {
	if a.usage == nil {
		return a.keptRecords
	}
	return a.usage
}

// endUsage makes the last report of metered usage, once nothing more can be admitted. It waits for no ledger that is away.
func (a *Agent) endUsage(ctx context.Context) {
	if a.usage == nil {
		return
	}
	a.usage.End()
	if a.world.ledger.Load() == nil {
		return
	}
	pollFor(ctx, flushWait, func() bool { return a.usage.Stats().Done || a.stats().Outage })
	if stats := a.usage.Stats(); !stats.Done {
		a.log.Warn("stopping before the ledger has all metered usage", "buckets", stats.Backlog, "kept_in_journal", a.journal != nil)
	}
}
