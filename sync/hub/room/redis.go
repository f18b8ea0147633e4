package room

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	mathrand "math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/wire"
)

// samplesPerScript bounds how long one script keeps Redis from other work.
const samplesPerScript = 1000

var tallyScript = redis.NewScript(lua.Tally())

// A primary is what one says of its memory.
type primary struct {
	client redis.UniversalClient
	// name is its address in a cluster.
	name string
	// used is 0 if it does not say.
	used, maxmemory int64
	// evicts means that it has made room by evicting keys, and will again.
	evicts bool
}

// budget returns the lower of maxmemory and bound, where 0 is none.
func (p *primary) budget(bound int64) int64 {
	return min(cmp.Or(p.maxmemory, bound), cmp.Or(bound, p.maxmemory))
}

// fullest returns the one that has least free.
func fullest(primaries []primary, bound int64) primary {
	const unbounded = 1 << 62
	return slices.MinFunc(primaries, func(a, b primary) int {
		return cmp.Compare(cmp.Or(a.budget(bound), unbounded)-a.used, cmp.Or(b.budget(bound), unbounded)-b.used)
	})
}

// ReadMemory returns a Status without rules, which is zero if Redis does not answer. bound is a Keeper's MaxMemory.
func ReadMemory(ctx context.Context, client redis.UniversalClient, bound int64) Status {
	primaries, err := readPrimaries(ctx, client)
	if err != nil {
		return Status{}
	}
	p := fullest(primaries, bound)
	return Status{UsedBytes: p.used, BudgetBytes: p.budget(bound)}
}

// readPrimaries returns those that answer. It fails only if none does.
func readPrimaries(ctx context.Context, client redis.UniversalClient) ([]primary, error) {
	primaries, err := ledger.AskPrimaries(ctx, client, "", readPrimary)
	if len(primaries) == 0 {
		return nil, cmp.Or(err, errors.New("the cluster has no primary"))
	}
	return slices.Collect(maps.Values(primaries)), nil
}

func readPrimary(ctx context.Context, server redis.UniversalClient, name string) (primary, error) {
	info := redis.NewInfoCmd(ctx, "info")
	if err := server.Process(ctx, info); err != nil && !ledger.Forbidden(err) {
		return primary{}, err
	}
	number := func(section, field string) int64 {
		n, _ := strconv.ParseInt(info.Item(section, field), 10, 64) // absent is 0
		return n
	}
	return primary{
		client: server, name: name, maxmemory: number("Memory", "maxmemory"),
		used:   number("Memory", "used_memory") - number("Memory", "mem_not_counted_for_evict"),
		evicts: info.Item("Memory", "maxmemory_policy") != "noeviction" && number("Stats", "evicted_keys") > 0,
	}, nil
}

// A tally is this worker's access to the count, which all share, of what each rule holds.
type tally struct {
	client redis.UniversalClient
	keys   []string
	worker string
	// unsent are the samples that Redis has yet to take.
	unsent map[Sample]bucket.Micros
}

func newTally(client redis.UniversalClient, prefix wire.Prefix) *tally {
	t := &tally{client: client, worker: rand.Text(), unsent: map[Sample]bucket.Micros{}}
	for _, name := range []string{"samples", "held", "workers", "salt"} {
		t.keys = append(t.keys, string(prefix)+":{room}:v1:"+name)
	}
	return t
}

func (t *tally) add(samples map[Sample]bucket.Micros) {
	if len(t.unsent) < maxSamples {
		maps.Copy(t.unsent, samples)
	}
}

// exchange sends the samples, and returns a reading with only Held, Workers and Salt.
func (t *tally) exchange(ctx context.Context) (Reading, error) {
	waiting := slices.Collect(maps.Keys(t.unsent))
	for {
		some := waiting[:min(len(waiting), samplesPerScript)]
		args := []any{t.worker, mathrand.Uint64() | 1}
		for _, s := range some {
			args = append(args, fmt.Sprintf("%s:%s:%x", s.Kind, s.Rule, s.Hash), t.unsent[s].Millis())
		}
		reply, err := tallyScript.Run(ctx, t.client, t.keys, args...).StringSlice()
		if err != nil {
			return Reading{}, err
		}
		for _, s := range some {
			delete(t.unsent, s)
		}
		waiting = waiting[len(some):]
		if len(waiting) == 0 {
			return readTally(reply), nil
		}
	}
}

func readTally(reply []string) Reading {
	r := Reading{Held: map[Holder]int64{}}
	r.Salt, _ = strconv.ParseUint(reply[0], 10, 64)
	r.Workers, _ = strconv.ParseInt(reply[1], 10, 64)
	for pair := range slices.Chunk(reply[2:], 2) {
		kind, rule, _ := strings.Cut(pair[0], ":")
		samples, _ := strconv.ParseInt(pair[1], 10, 64)
		r.Held[Holder{Kind(kind), rule}] = samples * SampleBytes
	}
	return r
}
