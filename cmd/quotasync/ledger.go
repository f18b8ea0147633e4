package main

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/region/observe/page"
	"github.com/quotasync/quotasync/sync/api"
	"github.com/quotasync/quotasync/sync/api/console"
	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/hub/ledger"
	"github.com/quotasync/quotasync/sync/hub/natsserver"
)

const defaultLedgerAdmin = "127.0.0.1:9471"

// maxReclaimAfter is how long the ledger remembers a silent region.
const maxReclaimAfter = 10 * time.Minute

type ledgerFlags struct {
	hub     hub.Config
	link    *hubLink
	listen  *natsserver.Config
	redis   *redisLink
	api     *api.Config
	webhook *webhookFlags
}

func newLedgerCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ledger",
		Short: "Settle the agents' usage in Redis",
		Long: `Run a worker between NATS and Redis. It settles the usage that agents report, and
shares each limit among the regions.

A worker keeps no state, so run any number, near Redis. It may start before NATS
and Redis, and reconnects to both for ever. While it cannot use Redis, it leaves
all work to the others.

With --nats-listen it runs the NATS server too, so a small hub is this and a Redis.
With --api it serves the management API, through which a billing system sets
plans, limits and credit, and reads usage.`,
		Example: `  quotasync ledger --nats nats://nats:4222 --redis redis://redis:6379
  quotasync ledger --nats-listen 127.0.0.1:4222 --redis redis://127.0.0.1:6379
  quotasync ledger --nats nats://nats:4222 --redis redis://redis:6379 \
    --api 127.0.0.1:9472 --api-tokens-file /run/secrets/api-tokens
  quotasync ledger --nats nats://nats:4222 --redis redis+sentinel://s1,s2,s3/mymaster
  quotasync ledger --nats nats://nats:4222 --redis redis+cluster://r1:6379,r2:6379
  quotasync ledger --nats nats://nats:4222 --redis rediss://redis:6379 --redis-ca-file ca.pem \
    --redis-user quotasync --redis-password-file /run/secrets/redis`,
		Args: cobra.NoArgs,
	}
	f := &ledgerFlags{link: addHubLinkFlags(cmd), listen: addListenFlags(cmd), api: addAPIFlags(cmd), webhook: addWebhookFlags(cmd)}
	f.redis = addRedisFlags(cmd, &f.hub)
	addSecretFlag(cmd, &f.hub.SealKeys, "seal-key-file", "QUOTASYNC_SEAL_KEYS",
		"keys that only ledgers have, with which they recognise the rules and plans that agents put back after Redis loses them")
	cmd.Flags().StringVar(&f.hub.Admin, "admin", defaultLedgerAdmin, "`HOST:PORT` of /healthz, /readyz, /metrics and /v1/status; empty for none")
	cmd.Flags().DurationVar(&f.hub.ReclaimAfter, "reclaim-after", ledger.DefaultReclaim.Duration(),
		"how long a silent region's share stays set aside; longer rides out more of a partition, and idles a dead region's share for longer")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return f.run(cmd) }
	return cmd
}

func (f *ledgerFlags) run(cmd *cobra.Command) error {
	c := &f.hub
	ownNATS, err := f.checkNATS(cmd)
	switch {
	case err != nil:
		return err
	case c.ReclaimAfter < 0 || c.ReclaimAfter > maxReclaimAfter:
		return usageErrorf("--reclaim-after is %v, want 0s to %v", c.ReclaimAfter, maxReclaimAfter)
	case c.ReclaimAfter > 0 && c.ReclaimAfter <= ledger.LeastReclaim:
		slog.Warn(fmt.Sprintf("--reclaim-after %v sets no share aside, since a region is silent only after %v; write 0s, or a longer time",
			c.ReclaimAfter, ledger.LeastReclaim))
	}
	if err := f.checkAPI(cmd); err != nil {
		return err
	}
	if c.Webhook, err = f.webhook.open(); err != nil {
		return err
	}
	if err := f.redis.open(); err != nil {
		return err
	}
	defer c.Redis.Close()

	c.NATS, c.OwnNATS, c.Prefix = f.link.endpoint, ownNATS, f.link.prefix
	c.Version, c.AdminOptional = readBuild().Version, !cmd.Flag("admin").Changed
	h, err := hub.Start(*c)
	if err != nil {
		return err
	}
	defer h.Close()
	if f.api.Addr != "" {
		f.api.Hub, f.api.Registry = h.Session(), h.Registry()
		f.api.Console = console.Handler(page.Assets())
		server, err := api.Start(*f.api)
		if err != nil {
			return err
		}
		defer server.Close()
	}
	defer announceReady()()
	if err := h.WaitReady(cmd.Context()); err == nil {
		slog.Info("ledger ready")
	}
	<-cmd.Context().Done()
	slog.Info("ledger stopping")
	return nil
}
