package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// HRANDFIELD and ZMSCORE came with this version of Redis.
const leastMajor, leastMinor = 6, 2

var errOldRedis = fmt.Errorf("quotasync needs Redis %d.%d or later", leastMajor, leastMinor)

// checkScript does what a heartbeat does, and leaves nothing behind.
var checkScript = redis.NewScript(`
redis.call('HRANDFIELD', KEYS[1])
redis.call('HMGET', KEYS[1], 'at')
redis.call('HSET', KEYS[1], 'at', redis.call('TIME')[1])
redis.pcall('HDEL', KEYS[1], 'at')
return 1`)

// otherCommands are those that some of a worker's jobs need. Each KEY_ stands for a scratch key, which ends up absent.
var otherCommands = []string{
	"eval return(1) 1 KEY_none", "get KEY_none", "set KEY_none 1 xx", "del KEY_none", "unlink KEY_none", "exists KEY_none",
	"expire KEY_none 1", "expireat KEY_none 1", "pexpire KEY_none 1", "persist KEY_none",
	"hget KEY_none a", "hgetall KEY_none", "hvals KEY_none", "hscan KEY_none 0", "hincrby KEY_hash a 0", "hdel KEY_hash a",
	"sismember KEY_none a", "smembers KEY_none", "sscan KEY_none 0", "sadd KEY_set a", "srem KEY_set a",
	"zadd KEY_none xx 1 a", "zrem KEY_none a", "zcard KEY_none", "zscore KEY_none a", "zmscore KEY_none a",
	"zrange KEY_none 0 0", "zrangebyscore KEY_none 0 0", "zremrangebyscore KEY_none 0 0",
}

// parts are the hash tags of the heartbeats and of the other services.
var parts = []string{"fleet", "catalog", "usage", "orders"}

func (r *Redis) partKey(part, name string) string {
	return fmt.Sprintf("%s:{%s}:v1:check:%s", r.prefix, part, name)
}

// Examine makes a worker's check once, and returns the worst fault, with advice.
func (r *Redis) Examine(ctx context.Context) error {
	_, fault := r.examine(ctx)
	return withAdvice(fault)
}

// examine returns the parts that the worker can use, and the worst fault. Without a cluster, one part stands for all.
func (r *Redis) examine(ctx context.Context) (usable []string, fault error) {
	asked := parts[:1]
	if r.clustered {
		asked = parts
	}
	faults := make([]error, len(asked))
	var asking sync.WaitGroup
	for i, part := range asked {
		asking.Go(func() { faults[i] = r.tryPart(ctx, part) })
	}
	asking.Wait()
	for i, err := range faults {
		// A Redis that is full, or short of disk or replicas, refuses every worker's writes, and still serves reads.
		if err == nil || mentions(err, "OOM ", "MISCONF ", "NOREPLICAS ") {
			usable = append(usable, asked[i])
		}
	}
	fault = cmp.Or(cmp.Or(faults...), r.shardsProblem())
	if fault != nil {
		return usable, fault
	}
	return usable, r.tryCommands(ctx)
}

// tryPart writes in the slot of one part.
func (r *Redis) tryPart(ctx context.Context, part string) error {
	key := r.partKey(part, "beat")
	err := checkScript.Run(ctx, r.client, []string{key}).Err()
	if err != nil && !mentions(err, "script") {
		return err
	}
	if version := r.versionAt(ctx, key); tooOld(version) {
		return fmt.Errorf("%w, and this is %s", errOldRedis, version)
	}
	if mentions(err, "Unknown Redis command", "Unknown command") {
		return fmt.Errorf("%w, with no command disabled: %w", errOldRedis, err)
	}
	return err
}

// versionAt returns "" if the server that has key does not say. Valkey gives the version of Redis that it matches.
func (r *Redis) versionAt(ctx context.Context, key string) string {
	server := r.client
	if cluster, ok := server.(*redis.ClusterClient); ok {
		primary, err := cluster.MasterForKey(ctx, key)
		if err != nil {
			return ""
		}
		server = primary
	}
	info := redis.NewInfoCmd(ctx, "info", "server")
	_ = server.Process(ctx, info) // a managed service may refuse it
	return info.Item("Server", "redis_version")
}

func tooOld(version string) bool {
	var major, minor int
	_, err := fmt.Sscanf(version, "%d.%d", &major, &minor)
	return err == nil && major > 0 && cmp.Or(major-leastMajor, minor-leastMinor) < 0
}

// tryCommands returns an error only for a command that Redis does not know or permit.
func (r *Redis) tryCommands(ctx context.Context) error {
	trial := r.client.Pipeline()
	for _, line := range otherCommands {
		var args []any
		for word := range strings.FieldsSeq(line) {
			if name, isKey := strings.CutPrefix(word, "KEY_"); isKey {
				word = r.partKey(parts[0], name)
			}
			args = append(args, word)
		}
		trial.Do(ctx, args...)
	}
	refused := func(err error) bool { return mentions(err, "NOPERM ", "unknown command") }
	results, _ := trial.Exec(ctx) // each command keeps its own error
	for _, result := range results {
		if refused(result.Err()) {
			return result.Err()
		}
	}
	key := r.partKey(parts[0], "none")
	err := r.client.Watch(ctx, func(tx *redis.Tx) error {
		_, err := tx.TxPipelined(ctx, func(pipe redis.Pipeliner) error { return pipe.Exists(ctx, key).Err() })
		return cmp.Or(err, tx.Unwatch(ctx).Err())
	}, key)
	if refused(err) {
		return err
	}
	return nil
}

// mentions looks anywhere in the text, since each version of Redis wraps a script's errors in its own way.
func mentions(err error, signs ...string) bool {
	return err != nil && slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}
