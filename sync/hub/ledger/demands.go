package ledger

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// demandReplyBytes bounds the demands in a reply. Those of further buckets are left out, and their homes send them first next time.
const demandReplyBytes = 384 << 10

// swapDemands stores a batch's demands of fair buckets, and returns those of the same buckets' other homes.
// The ledger only passes them on. Without them each region is fair by itself, so a failure is no reason to withhold a reply.
func (l *Ledger) swapDemands(ctx context.Context, now bucket.Micros, batch *wire.Batch) (others []wire.Demand) {
	own := slices.Clone(batch.Cargo.Demands)
	for i := range own {
		own[i].Boot, own[i].Region, own[i].At = batch.Boot, batch.Region, now
	}
	all, err := l.store.SwapDemands(ctx, now, own)
	if err != nil && l.SwapFailed != nil {
		l.SwapFailed()
	}
	bytes := 0
	for _, demands := range all {
		for i := range demands {
			bytes += len(demands[i].Key) + 1024 + 24*len(demands[i].Tenants)
		}
		if bytes > demandReplyBytes {
			break
		}
		others = append(others, slices.DeleteFunc(demands, func(d wire.Demand) bool { return d.Boot == batch.Boot })...)
	}
	return others
}

// current leaves out the demands that are too old, and sorts the rest.
func current(now bucket.Micros, demands []wire.Demand) []wire.Demand {
	demands = slices.DeleteFunc(demands, func(d wire.Demand) bool { return now-d.At > wire.DemandLife })
	slices.SortFunc(demands, func(a, b wire.Demand) int { return cmp.Compare(a.Boot, b.Boot) })
	return demands
}

// SwapDemands implements Store.
func (m *Memory) SwapDemands(_ context.Context, now bucket.Micros, own []wire.Demand) (all [][]wire.Demand, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for key, demands := range m.demands {
		m.demands[key] = current(now, demands)
		if len(m.demands[key]) == 0 {
			delete(m.demands, key)
		}
	}
	for _, d := range own {
		m.demands[d.Key] = current(now, append(slices.DeleteFunc(m.demands[d.Key], func(old wire.Demand) bool { return old.Boot == d.Boot }), d))
		all = append(all, slices.Clone(m.demands[d.Key]))
	}
	return all, nil
}

// demandsKey has an empty rule, which no record has.
func (r *Redis) demandsKey(key string) string {
	return r.recordKey(tagOf(key), ":v1:demands:"+key)
}

// SwapDemands implements Store.
func (r *Redis) SwapDemands(ctx context.Context, now bucket.Micros, own []wire.Demand) ([][]wire.Demand, error) {
	pipe, reads := r.client.Pipeline(), make([]*redis.MapStringStringCmd, len(own))
	for i := range own {
		key := r.demandsKey(own[i].Key)
		pipe.HSet(ctx, key, strconv.FormatInt(own[i].Boot, 36), own[i].Append(nil))
		pipe.PExpire(ctx, key, (2 * wire.DemandLife).Duration())
		reads[i] = pipe.HGetAll(ctx, key)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	all := make([][]wire.Demand, len(own))
	for i, read := range reads {
		var over []string
		all[i], over = decodeDemands(now, read.Val())
		if len(over) > 0 {
			pipe.HDel(ctx, r.demandsKey(own[i].Key), over...)
		}
	}
	_, err := pipe.Exec(ctx)
	return all, err
}

// Demands returns what the homes of a fair bucket have lately said of it.
func (r *Redis) Demands(ctx context.Context, now bucket.Micros, key string) ([]wire.Demand, error) {
	fields, err := r.client.HGetAll(ctx, r.demandsKey(key)).Result()
	demands, _ := decodeDemands(now, fields)
	return demands, err
}

func decodeDemands(now bucket.Micros, fields map[string]string) (demands []wire.Demand, over []string) {
	for field, data := range fields {
		var d wire.Demand
		if err := d.Decode([]byte(data)); err != nil || now-d.At > wire.DemandLife {
			over = append(over, field)
		} else {
			demands = append(demands, d)
		}
	}
	return current(now, demands), over
}
