package ledger

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/lua"
)

var inspectScript, resetScript = redis.NewScript(lua.Inspect()), redis.NewScript(lua.Reset())

// A Balance is a bucket as the ledger has it.
type Balance struct {
	Used, Held      bucket.Milli
	FullIn, ResetAt bucket.Micros
	// Presumed is the part of Used that silent homes had on lease, and may yet give back.
	Presumed bucket.Milli
	// Holders are those that have reported within a lease's life.
	Holders []Holding
}

// A Holding is one holder's part in a Balance.
type Holding struct {
	Region string
	Weight bucket.Share
	// Lease is negative in debt.
	Lease bucket.Milli
	// Competing means that it wants tokens.
	Competing bool
}

func (r *Redis) operate(ctx context.Context, script *redis.Script, key string, limit *bucket.Limit, span bucket.Micros) *redis.Cmd {
	now, err := r.client.Time(ctx).Result()
	if err != nil {
		return redis.NewCmdResult(nil, err)
	}
	packed := packLimit(bucket.Micros(now.UnixMicro()), limitOfKey(key, limit))
	return script.Run(ctx, r.client, []string{r.recordKey(tagOf(key), key)}, packed, int64(span))
}

// Inspect returns a bucket's balance, and changes nothing.
func (r *Redis) Inspect(ctx context.Context, key string, limit *bucket.Limit) (Balance, error) {
	reply, err := r.operate(ctx, inspectScript, key, limit, 0).Slice()
	if err != nil {
		return Balance{}, err
	} else if len(reply) < 5 {
		return Balance{}, errors.New("the inspect script's reply is too short")
	}
	number := func(i int) int64 { n, _ := reply[i].(int64); return n }
	balance := Balance{Used: bucket.Milli(number(0)), FullIn: bucket.Micros(number(1)), ResetAt: bucket.Micros(number(2)), Held: bucket.Milli(number(3))}
	balance.Presumed = min(bucket.Milli(number(4)), balance.Used)
	for i := 5; i+3 < len(reply); i += 4 {
		region, _ := reply[i].(string)
		balance.Holders = append(balance.Holders, Holding{region, bucket.Share(number(i + 1)), bucket.Milli(number(i + 2)), number(i+3) == 1})
	}
	return balance, nil
}

// Reset clears a bucket, and returns when. For the span of memory, no holder can put back what came before.
func (r *Redis) Reset(ctx context.Context, key string, limit *bucket.Limit, memory bucket.Micros) (bucket.Micros, error) {
	at, err := r.operate(ctx, resetScript, key, limit, memory).Int64()
	return bucket.Micros(at), err
}
