package main

import (
	"cmp"
	"context"
	"os"
	"os/user"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/control"
)

// A hubCall is one run of a command on a hub.
type hubCall struct {
	*control.Session
	cmd  *cobra.Command
	args []string
}

// hubCommand gives cmd --json and the flags that find a hub, and has it run with a session there.
func hubCommand(cmd *cobra.Command, run func(context.Context, hubCall) error) *cobra.Command {
	addJSONFlag(cmd)
	cmd.RunE = addHubLinkFlags(cmd).runner(run)
	return cmd
}

// onClient is the run of a command whose first argument names a client.
func onClient(run func(context.Context, hubCall, control.Attribute) error) func(context.Context, hubCall) error {
	return func(ctx context.Context, c hubCall) error {
		who, err := parseAttribute(c.args[0])
		if err != nil {
			return err
		}
		return run(ctx, c, who)
	}
}

// runner returns a RunE. What a command's Args and PreRunE refuse is refused before it connects.
func (l *hubLink) runner(run func(context.Context, hubCall) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if err := cmp.Or(l.check(), checkTimeoutFlag(cmd)); err != nil {
			return err
		}
		return l.withSession(cmd, func(s *control.Session) error { return run(cmd.Context(), hubCall{s, cmd, args}) })
	}
}

// withSession connects for as long as use takes.
func (l *hubLink) withSession(cmd *cobra.Command, use func(*control.Session) error) error {
	conn, err := bus.Dial(l.endpoint, l.prefix, commandName(cmd))
	if err != nil {
		return err
	}
	defer conn.Close()
	s := control.NewSession(conn)
	s.By, s.OnWarning = operator(), func(text string) { warn(cmd, text) }
	if timeout, err := cmd.Flags().GetDuration("timeout"); err == nil {
		s.Timeout = timeout
	}
	return use(s)
}

func addTimeoutFlag(cmd *cobra.Command) *time.Duration {
	return cmd.Flags().Duration("timeout", 5*time.Second, "how long to wait for each answer")
}

// operator returns user@host for the history. It is a courtesy, not proof.
func operator() string {
	host, _ := os.Hostname()
	if me, err := user.Current(); err == nil {
		return me.Username + "@" + host
	}
	return host
}

// checkTimeoutFlag refuses a timeout that no answer could meet, if cmd has that flag.
func checkTimeoutFlag(cmd *cobra.Command) error {
	if timeout, err := cmd.Flags().GetDuration("timeout"); err == nil && timeout <= 0 {
		return usageErrorf("--timeout is %v, want more than 0s", timeout)
	}
	return nil
}
