package ledger

import (
	"testing"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/simulations/rigs/testbed"
)

func TestOnlyALongSlidingWindowGetsANoticeWheneverItIsEmptiedAnew(t *testing.T) {
	t.Parallel()
	client, seed := testbed.StartRedis(t).Client(), uint64(0)
	for period, anew := range map[bucket.Micros]bool{bucket.Minute: true, 30 * bucket.Second: false} {
		seed++
		p, limit := newTwins(t, client, seed), bucket.Limit{Algorithm: bucket.SlidingWindow, Count: 4, Burst: 4, Period: period}
		p.redis.settle, p.redis.retire, p.world.reclaim = onTestClock(t, lua.Settle()), onTestClock(t, lua.Retire()), DefaultReclaim
		const moment = 100 * bucket.Millisecond
		for i, step := range []struct {
			what   string
			after  bucket.Micros
			used   bucket.Tokens
			notice bool
		}{
			{"the first token", 0, 1, false},
			{"half", 2 * moment, 2, true},
			{"the rest", period - 3*moment, 4, true},
			{"the token that was freed", 2 * moment, 5, anew},
			{"a forced charge, with none freed", moment / 2, 6, false},
		} {
			p.pass(step.after)
			if got := p.settle(Pulse{Now: p.now}, usage(1, int64(i+1), limit, step.used, "k"))[0].Notify; got != step.notice {
				t.Errorf("over %v, spending %s gives a notice: %v", period.Duration(), step.what, got)
			}
		}
	}
}
