package ledger

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/sync/bus"
)

// stampEvery is the shortest rollback of a cluster's primary that is sure to be noticed.
// Each round costs a worker one small script for each tag.
const stampEvery = 250 * time.Millisecond

var stampScript = redis.NewScript(lua.Stamp())

// WatchShards tells agents when a cluster's primary has lost buckets, until ctx ends. Heartbeats
// prove a loss only where the fleet's key lies. Without a cluster it returns at once.
func (r *Redis) WatchShards(ctx context.Context, logger *slog.Logger) {
	if !r.clustered {
		return
	}
	for untold := false; bus.Pause(ctx, stampEvery); {
		bounded, cancel := context.WithTimeout(ctx, storeTimeout)
		lost, err := r.stampShards(bounded)
		r.shardsErr.Store(&err)
		untold = untold || lost
		if untold && r.client.HIncrBy(bounded, r.fleetKey(), "losses", 1).Err() == nil {
			untold = false
			logger.Warn("a primary of the Redis cluster has lost data; agents will put back what they know")
		}
		cancel()
	}
}

// stampShards stamps every tag with the next round's number, and then records the round as done.
// So a tag that is behind the record has lost writes. Workers may do this at the same time.
func (r *Redis) stampShards(ctx context.Context) (lost bool, failure error) {
	doneKey := []string{fmt.Sprintf("%s:{fleet}:v1:stamp", r.prefix)}
	done, err := stampScript.Run(ctx, r.client, doneKey, 0).Int64()
	if err != nil {
		return false, err
	}
	calls := make([]*call, tags)
	for tag := range calls {
		// No bucket's key starts with a colon.
		calls[tag] = &call{keys: []string{r.recordKey(uint64(tag), ":v1:stamp")}, args: []any{done + 1}}
	}
	r.run(ctx, stampScript, calls)
	for _, c := range calls {
		before, err := c.result.Int64()
		lost, failure = lost || err == nil && before < done, cmp.Or(failure, err)
	}
	if failure == nil {
		stampScript.Run(ctx, r.client, doneKey, done+1) // if it fails, the round is repeated
	}
	return lost, failure
}

// shardsProblem returns why the last round of stamps did not reach every tag, or nil.
func (r *Redis) shardsProblem() error {
	if err := r.shardsErr.Load(); err != nil && *err != nil {
		return fmt.Errorf("some of the cluster's buckets are out of reach: %w", *err)
	}
	return nil
}
