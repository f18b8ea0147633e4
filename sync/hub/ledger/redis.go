package ledger

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// tags is the number of hash tags that records are spread over. It is part of
	// the stored format. A cluster runs one script for each tag in a batch.
	tags = 64
	// keysPerScript bounds how long one script keeps Redis from other work.
	keysPerScript = 256
)

// Redis is a Store whose every change is an atomic script on Redis's clock.
type Redis struct {
	client  redis.UniversalClient
	prefix  wire.Prefix
	observe func(script string, took time.Duration)
	// clustered means that the keys of one script must share a tag.
	clustered bool
	// beats counts the heartbeats that were recorded.
	beats atomic.Int64
	// shardsErr is how the last round of WatchShards ended.
	shardsErr atomic.Pointer[error]

	settle, retire, beat, drain *redis.Script
}

// NewRedis returns a store under prefix. observe is told how long each call of a script took.
func NewRedis(client redis.UniversalClient, prefix wire.Prefix, observe func(script string, took time.Duration)) *Redis {
	_, clustered := client.(*redis.ClusterClient)
	return &Redis{
		client: client, prefix: prefix, observe: observe, clustered: clustered,
		settle: redis.NewScript(lua.Settle()), retire: redis.NewScript(lua.Retire()),
		beat: redis.NewScript(lua.Beat()), drain: redis.NewScript(lua.Drain()),
	}
}

func tagOf(key string) uint64 { return xxhash.Sum64String(key) % tags }

// recordKey puts the tag first, so that braces in a bucket's key cannot choose the slot.
func (r *Redis) recordKey(tag uint64, key string) string {
	return string(r.prefix) + ":{" + strconv.FormatUint(tag, 10) + "}:" + key
}

// fleetKey names the hash of regions and agents. The version of its format is in the name.
func (r *Redis) fleetKey() string { return string(r.prefix) + ":{fleet}:v1:members" }

func markField(boot int64) string { return markPrefix + strconv.FormatInt(boot, 36) }

func (r *Redis) timed(script string, started time.Time) { r.observe(script, time.Since(started)) }

// Beat implements Store.
func (r *Redis) Beat(ctx context.Context, batches ...*wire.Batch) (Pulse, error) {
	defer r.timed("beat", time.Now())
	args := make([]any, 0, 5*len(batches))
	for _, batch := range batches {
		cargo, ended := cargoOf(batch), ""
		for _, boot := range cargo.Ended {
			ended += markField(boot) + " "
		}
		args = append(args, batch.Region, markField(batch.Boot), appendDoubles(nil, batch.Seq, batch.AckedSeq, cargo.FinalSeq), cargo.Entry, ended)
	}
	reply, err := r.beat.Run(ctx, r.client, []string{r.fleetKey()}, args...).Slice()
	if err != nil {
		return Pulse{}, err
	}
	if len(reply) != 4+2*len(batches) {
		return Pulse{}, fmt.Errorf("the heartbeat script gave %d values for %d heartbeats", len(reply), len(batches))
	}
	r.beats.Add(int64(len(batches)))
	number := func(i int) int64 { n, _ := reply[i].(int64); return n }
	regions, _ := reply[1].(string)
	pulse := Pulse{
		Now: bucket.Micros(number(0)), Regions: unpackRegions(regions), Since: bucket.Micros(number(2)), Broken: number(3) == 1,
		Epochs: make([]int64, len(batches)), Finals: make([]int64, len(batches)),
	}
	for i := range batches {
		pulse.Epochs[i], pulse.Finals[i] = number(4+2*i), number(5+2*i)
	}
	return pulse, nil
}

// Drain implements Store.
func (r *Redis) Drain(ctx context.Context, region string, drained bool) ([]wire.Region, error) {
	defer r.timed("drain", time.Now())
	regions, err := r.drain.Run(ctx, r.client, []string{r.fleetKey()}, region, drained).Text()
	return unpackRegions(regions), err
}

// Settle implements Store. The reports of a script that fails are marked Failed. If all fail, so does the
// call, but not in a cluster, where they may all be of one primary that is down.
func (r *Redis) Settle(ctx context.Context, now bucket.Micros, round *Round) ([]Verdict, error) {
	defer r.timed("settle", time.Now())
	reports := round.Batch.Reports
	together := plan{store: r, size: keysPerScript, shared: packRound(round)}
	for i := range reports {
		together.add(i, reports[i].Key, packReport(now, &reports[i], round.bars(i)))
	}
	r.run(ctx, r.settle, together.calls)

	// While a slot moves, a script runs only if its keys are all on one side, or it has just one.
	var calls []*call
	singles := plan{store: r, size: 1, shared: together.shared}
	for _, c := range together.calls {
		if !redis.IsTryAgainError(c.result.Err()) {
			calls = append(calls, c)
			continue
		}
		for _, i := range c.positions {
			singles.add(i, reports[i].Key, packReport(now, &reports[i], round.bars(i)))
		}
	}
	r.run(ctx, r.settle, singles.calls)
	calls = append(calls, singles.calls...)

	verdicts := make([]Verdict, len(reports))
	failed, scratch := 0, record{}
	for _, c := range calls {
		packed, err := c.result.StringSlice()
		if err == nil && len(packed) != len(c.positions) {
			err = fmt.Errorf("the script gave %d answers for %d reports", len(packed), len(c.positions))
		}
		if err != nil {
			failed++
			if failed == len(calls) && !r.clustered {
				return nil, err
			}
		}
		for i, position := range c.positions {
			if err != nil {
				verdicts[position] = Verdict{Grant: wire.Grant{Status: wire.Failed}, Problem: err.Error()}
			} else {
				verdicts[position] = readAnswer(packed[i], &scratch, round, &reports[position])
			}
		}
	}
	return verdicts, nil
}
