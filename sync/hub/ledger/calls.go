package ledger

import (
	"context"
	"errors"
	"slices"

	"github.com/redis/go-redis/v9"
)

// A call is one run of a script.
type call struct {
	// positions are those of its keys in the caller's list.
	positions []int
	keys      []string
	args      []any
	result    *redis.Cmd
}

// A plan divides buckets among calls of at most size keys, which in a cluster share a tag.
type plan struct {
	store *Redis
	size  int
	// shared are the first arguments of each call.
	shared []any

	calls []*call
	open  [tags]*call
}

// add gives a call the record of a bucket, and the arguments that go with it.
func (p *plan) add(position int, key string, args ...any) {
	tag := tagOf(key)
	slot := &p.open[0]
	if p.store.clustered {
		slot = &p.open[tag]
	}
	if *slot == nil || len((*slot).keys) == p.size {
		*slot = &call{args: slices.Clone(p.shared)}
		p.calls = append(p.calls, *slot)
	}
	c := *slot
	c.positions = append(c.positions, position)
	c.keys = append(c.keys, p.store.recordKey(tag, key))
	c.args = append(c.args, args...)
}

// run makes the calls in one pipeline. It sends the script where that is missing, as on a new primary:
// Script.Run cannot do so in a pipeline.
func (r *Redis) run(ctx context.Context, script *redis.Script, calls []*call) {
	for _, eval := range []func(context.Context, redis.Scripter, []string, ...any) *redis.Cmd{script.EvalSha, script.Eval} {
		if len(calls) == 0 {
			return
		}
		pipe := r.client.Pipeline()
		for _, c := range calls {
			c.result = eval(ctx, pipe, c.keys, c.args...)
		}
		_, _ = pipe.Exec(ctx) // each command keeps its own error
		calls = slices.DeleteFunc(slices.Clone(calls), func(c *call) bool {
			return !errors.Is(c.result.Err(), redis.ErrNoScript) && !redis.HasErrorPrefix(c.result.Err(), "NOSCRIPT")
		})
	}
}
