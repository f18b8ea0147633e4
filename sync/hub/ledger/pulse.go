package ledger

import (
	"context"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// beatsPerScript bounds how long one script keeps Redis from other work.
	beatsPerScript = 500
	// maxIdle heartbeats wait for a pulse. Beyond them one is dropped, and its agent sends another.
	maxIdle = 1 << 16
)

// An idleBatch is an idle agent's heartbeat, which waits for the next pulse.
type idleBatch struct {
	batch   *wire.Batch
	arrived time.Time
}

// everyPulse runs step whatever the size of the fleet, so that a further agent adds no call to Redis.
func (w *Worker) everyPulse(ctx context.Context, step func(context.Context)) {
	ticker := time.NewTicker(wire.PulseEvery.Duration())
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if w.duty.Excuse() == nil {
			bounded, cancel := context.WithTimeout(ctx, storeTimeout)
			step(bounded)
			cancel()
		}
	}
}

// answerIdle records the heartbeats that have waited, and replies to them.
func (w *Worker) answerIdle(ctx context.Context) {
	var batches []*wire.Batch
	var arrived []time.Time
	for range len(w.idle) {
		next := <-w.idle
		if time.Since(next.arrived) > maxQueuedFor {
			w.stale.note()
		} else {
			batches, arrived = append(batches, next.batch), append(arrived, next.arrived)
		}
	}
	for first := true; first || len(batches) > 0; first = false {
		count, asked := min(len(batches), beatsPerScript), time.Now()
		replies, err := w.ledger.AnswerIdle(ctx, batches[:count])
		if count > 0 {
			w.store.note(err)
		}
		if err != nil {
			w.storeErrors.Add(float64(len(batches)))
			return
		}
		w.metrics.batches.Add(float64(count))
		for i, reply := range replies {
			reply.News.Held = bucket.MicrosOf(asked.Sub(arrived[i]))
			if err := w.sendReply(reply); err != nil {
				w.unsent.note(errorAttr(err))
			}
		}
		batches, arrived = batches[count:], arrived[count:]
	}
}

// retire only counts a failure, since each record's next report lists its accounts again.
func (w *Worker) retire(ctx context.Context) {
	if err := w.ledger.Retire(ctx); err != nil {
		w.storeErrors.Inc()
	}
}
