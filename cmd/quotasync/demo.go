package main

import (
	"log/slog"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/simulations/tools/demo"
	"github.com/quotasync/quotasync/sync/hub"
)

func newDemoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Watch three regions share one limit, all in this process",
		Long: `Run three regions, NATS and a ledger in this process, behind simulated WAN delay.
Traffic floods their sockets and moves, and a table shows what each admits.
On its status page you can flood, cut off and heal a region yourself.

It needs nothing installed, listens only on loopback, and leaves nothing behind.

With --redis it runs the whole hub, and prints how to try 'rules push', 'plan set',
'usage' and 'inspect' on it. Its keys have a prefix of their own, demo-XXXXXXXX,
and it removes them when it ends.`,
		Example: `  quotasync demo
  quotasync demo --duration 10s
  quotasync demo --redis redis://127.0.0.1:6379`,
	}
	duration := cmd.Flags().Duration("duration", 0, "end after this long (default: at Ctrl-C)")
	store := redisLink{config: new(hub.Config)}
	cmd.Flags().StringVar(&store.url, "redis", "", "`URL` of a Redis on which to run the whole hub; taken only from the command line")
	// On a ledger's host the environment and the config file name the Redis of production. Args runs before they are read.
	var redisTyped bool
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		redisTyped = cmd.Flag("redis").Changed
		return cobra.NoArgs(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *duration < 0 {
			return usageErrorf("--duration is %v, want a positive one", *duration)
		}
		config := demo.Config{Out: cmd.OutOrStdout(), Duration: *duration, Redraw: terminalOf(cmd.OutOrStdout()) != nil}
		if !cmd.Flag("log-level").Changed { // the log would break up the table
			config.Logger = slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), &slog.HandlerOptions{Level: slog.LevelError}))
		}
		switch {
		case store.url == "":
		case redisTyped:
			if err := store.open(); err != nil {
				return err
			}
			config.Redis, config.RedisName = store.config.Redis, store.config.RedisName
			defer config.Redis.Close()
		default:
			cmd.PrintErrln("warning: the demo takes --redis only from its command line, so it runs without Redis")
		}
		// A closed terminal or pipe must not leave the sockets behind.
		signal.Ignore(syscall.SIGPIPE)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		return demo.Run(ctx, config)
	}
	return cmd
}
