package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/hub/ledger"
)

// A redisLink holds the flags by which a ledger reaches Redis.
type redisLink struct {
	url    string
	access ledger.RedisAccess
	// config gets the flags that say how a hub uses Redis, and the client from open.
	config *hub.Config
}

// addRedisFlags gives passwords no flag of their own, since other users can read a command line.
func addRedisFlags(cmd *cobra.Command, config *hub.Config) *redisLink {
	l := &redisLink{config: config}
	a, flags := &l.access, cmd.Flags()
	flags.StringVar(&l.url, "redis", "", "`URL` of Redis: standalone, Sentinel or Cluster (required)")
	flags.StringVar(&a.User, "redis-user", "", "`name` of the ACL user in Redis")
	addSecretFlag(cmd, &a.Password, "redis-password-file", "QUOTASYNC_REDIS_PASSWORD", "the password for Redis")
	flags.StringVar(&a.SentinelUser, "redis-sentinel-user", "", "`name` of the ACL user in the Sentinels")
	addSecretFlag(cmd, &a.SentinelPassword, "redis-sentinel-password-file", "QUOTASYNC_REDIS_SENTINEL_PASSWORD", "the password for the Sentinels")
	addSecretFlag(cmd, &a.CA, "redis-ca-file", "QUOTASYNC_REDIS_CA", "the PEM authorities that vouch for Redis, in place of the system's")
	addSecretFlag(cmd, &a.Cert, "redis-cert-file", "QUOTASYNC_REDIS_CERT", "a PEM client certificate for Redis")
	addSecretFlag(cmd, &a.Key, "redis-key-file", "QUOTASYNC_REDIS_KEY", "that certificate's private key, if it lacks it")
	flags.StringVar(&a.ServerName, "redis-server-name", "", "`name` to expect in every Redis certificate, in place of each server's address")
	flags.IntVar(&config.RedisWait, "redis-wait", 0, "acknowledge a strict grant, metered usage or a command's change only once this `number` of Redis replicas have it")
	flags.Var((*byteSize)(&config.RedisMaxMemory), "redis-max-memory", "`size` that each Redis primary is kept within, where its maxmemory is higher or not set")
	flags.StringSliceVar(&config.AcceptedRisks, "redis-accept-risk", nil,
		"`names` of the risks in Redis's settings that should raise no alert, separated by commas: "+strings.Join(ledger.RiskKinds, ", "))
	return l
}

// open gives the config a client that connects on first use, and a name for it that is safe to log.
func (l *redisLink) open() (err error) {
	c := l.config
	if l.url == "" {
		return usageErrorf("--redis is required, as in --redis redis://HOST:6379")
	}
	if c.RedisWait < 0 {
		return usageErrorf("--redis-wait is %d, want 0 or more", c.RedisWait)
	}
	l.access.Wait = c.RedisWait
	for i, name := range c.AcceptedRisks {
		c.AcceptedRisks[i] = strings.TrimSpace(name)
		if !slices.Contains(ledger.RiskKinds, c.AcceptedRisks[i]) {
			return usageErrorf("--redis-accept-risk: %q is no risk; want one of %s", name, strings.Join(ledger.RiskKinds, ", "))
		}
	}
	redis.SetLogger(redisDebugLog{})
	c.Redis, c.RedisName, err = l.access.Open(l.url)
	if err != nil {
		return usageErrorf("--redis: %w", err)
	}
	for _, warning := range l.access.Warnings(l.url) {
		slog.Warn("--redis: " + warning)
	}
	return nil
}

// redisDebugLog demotes go-redis's own log, which has a line for every failed dial.
type redisDebugLog struct{}

func (redisDebugLog) Printf(ctx context.Context, format string, args ...any) {
	slog.DebugContext(ctx, fmt.Sprintf(format, args...))
}
