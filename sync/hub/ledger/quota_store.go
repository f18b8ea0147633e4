package ledger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
)

// scanStep is about how many keys one step of a scan looks at.
const scanStep = 1000

var readQuotasScript, restoreQuotasScript = redis.NewScript(lua.ReadQuotas()), redis.NewScript(lua.RestoreQuotas())

// ErrNoScan means that Redis does not let this user list keys.
var ErrNoScan = errors.New("the ledger's Redis user may not run SCAN")

// ReadQuotas returns those of the keys' records that hold consumption or have had a refund, and the keys whose records cannot be read.
func (r *Redis) ReadQuotas(ctx context.Context, keys []string) (quotas []Quota, unreadable []string, err error) {
	described, err := r.onRecords(ctx, readQuotasScript, keys, nil)
	for i, packed := range described {
		q := unpackQuota(keys[i], packed)
		if _, known := q.limit(); packed == "" || !known {
			unreadable = append(unreadable, q.Key)
		} else if used, _ := q.Weight(); used > 0 || q.RefundedAt > 0 {
			quotas = append(quotas, q)
		}
	}
	return quotas, unreadable, err
}

// RestoreQuotas puts back what the records lack of quotas that have passed Check, and returns those that it raised. It is safe to repeat.
func (r *Redis) RestoreQuotas(ctx context.Context, saved []Quota) (raised []Quota, _ error) {
	now, err := r.client.Time(ctx).Result()
	if err != nil {
		return nil, err
	}
	keys, args := make([]string, len(saved)), make([][]byte, len(saved))
	for i := range saved {
		keys[i], args[i] = saved[i].Key, saved[i].pack(bucket.Micros(now.UnixMicro()))
	}
	described, err := r.onRecords(ctx, restoreQuotasScript, keys, args)
	for i, packed := range described {
		if packed != "" {
			raised = append(raised, unpackQuota(keys[i], packed))
		}
	}
	return raised, err
}

// onRecords runs a script that takes records, with an argument for each unless args is nil, and returns a string for each.
func (r *Redis) onRecords(ctx context.Context, script *redis.Script, keys []string, args [][]byte) ([]string, error) {
	p := plan{store: r, size: keysPerScript}
	for i, key := range keys {
		if args == nil {
			p.add(i, key)
		} else {
			p.add(i, key, args[i])
		}
	}
	r.run(ctx, script, p.calls)
	results := make([]string, len(keys))
	for _, c := range p.calls {
		some, err := c.result.StringSlice()
		if err != nil {
			return nil, err
		}
		for i, result := range some {
			results[c.positions[i]] = result
		}
	}
	return results, nil
}

// ScanQuotas returns some of the keys of all quotas that have a record, and the cursor of the rest.
// The first cursor and the last are empty. A key may come twice.
func (r *Redis) ScanQuotas(ctx context.Context, cursor string) (keys []string, next string, _ error) {
	// The cursor has a primary's name, which is the same at every worker.
	primaries, err := AskPrimaries(ctx, r.client, "only", func(_ context.Context, server redis.UniversalClient, _ string) (redis.Cmdable, error) {
		return server, nil
	})
	if err != nil {
		return nil, "", err
	}
	names := slices.Sorted(maps.Keys(primaries))
	name, position, resumed := strings.Cut(cursor, " ")
	if !resumed && len(names) > 0 {
		name = names[0]
	}
	from := primaries[name]
	if from == nil {
		return nil, "", fmt.Errorf("%.100q is no longer a primary of the Redis cluster", name)
	}
	at, _ := strconv.ParseUint(position, 10, 64)
	found, at, err := from.Scan(ctx, at, string(r.prefix)+":{[0-9]*", scanStep).Result()
	if Forbidden(err) {
		return nil, "", ErrNoScan
	}
	for _, stored := range found {
		_, key, _ := strings.Cut(stored, "}:")
		if _, ok := quotaShape(key); ok {
			keys = append(keys, key)
		}
	}
	if following := slices.Index(names, name) + 1; at != 0 {
		next = fmt.Sprint(name, " ", at)
	} else if following < len(names) {
		next = names[following] + " 0"
	}
	return keys, next, err
}
