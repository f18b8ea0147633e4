package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/sync/control"
)

func newOverrideCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "override",
		Short: "Change one client's limit, without a push",
		Long: `Give one client another limit under one rule: raise it, lift it, or block the client.
Overrides are kept in the ledger, and reach every agent that has --nats.`,
		Example: `  quotasync override set orders api_key=K 100/min --for 7d --nats nats://nats:4222
  quotasync override list --nats nats://nats:4222`,
	}
	cmd.AddCommand(newOverrideSetCommand(), changingCommand(&cobra.Command{
		Use:   "unset RULE [ATTRIBUTE=VALUE ...]",
		Short: "Remove an override",
		Long: `Remove an override, so that the client has its plan's or the rule's limit again.
Name the rule and the client as they were set, or as they are listed. It is no error
if there was none, unless the rule is unknown too.`,
		Example: "  quotasync override unset orders api_key=K --nats nats://nats:4222",
		Args:    wantArgs(1, 1+door.MaxAttributes, "a rule and a client, as in orders api_key=K"),
	}, unsetOverride), hubCommand(&cobra.Command{
		Use:   "list [RULE]",
		Short: "List the overrides",
		Long: `List the overrides in the ledger, of all rules or of one, and when each ends.
Sensitive values are shown as a prefix and a hash.`,
		Example: "  quotasync override list --nats nats://nats:4222",
		Args:    wantArgs(0, 1, "at most one rule"),
	}, listOverrides))
	return cmd
}

func newOverrideSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set RULE [ATTRIBUTE=VALUE ...] LIMIT",
		Short: "Give a client another limit under one rule",
		Long: `Give the requests that carry these attributes another limit under one rule, on every
agent that has --nats. It comes before the rule's overrides and plans.

0/s blocks the client, and unlimited lifts the limit. What the client has used is
kept if the period is the same. Only a rule with no "by" needs no attribute.
A concurrent rule takes a bare number, such as 20 or 0.`,
		Example: `  quotasync override set orders api_key=K 100/min --burst 20 --nats nats://nats:4222
  quotasync override set per-ip ip=203.0.113.7 0/s --for 7d --nats nats://nats:4222
  quotasync override set streams org=42 20 --nats nats://nats:4222`,
		Args: wantArgs(2, 2+door.MaxAttributes, "a rule, a client and a limit, as in orders api_key=K 100/min"),
	}
	burst := cmd.Flags().Int64("burst", 0, "the most that can be spent at once, for a token bucket (default: the limit's count)")
	lasts := cmd.Flags().String("for", "", "end the override after this `span`, such as 30m or 7d (default: never)")
	return changingCommand(cmd, func(ctx context.Context, c hubCall) (err error) {
		last := len(c.args) - 1
		if strings.Contains(c.args[last], "=") {
			return usageErrorf("the last argument must be the limit, such as 100/min")
		}
		r := control.OverrideRequest{Selector: control.Selector{Rule: c.args[0]}, Burst: bucket.Tokens(*burst)}
		if r.Limit, err = rules.ParseAnyLimit(c.args[last]); err != nil {
			return usageError{err}
		}
		if cmd.Flag("burst").Changed && *burst < 1 {
			return usageErrorf("--burst is %d, want at least 1; to block a client, give it the limit 0/s", *burst)
		}
		if cmd.Flag("for").Changed {
			if r.For, err = rules.ParseSpan(*lasts); err != nil {
				return usageErrorf("--for: %w", err)
			}
		}
		if r.Attributes, err = parseAttributes(c.args[1:last]); err != nil {
			return err
		}
		o, err := c.SetOverride(ctx, r)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("%s has the limit %s", o.Target(), o.Limit)
		if !o.Until.IsZero() {
			text += " until " + o.Until.Format(time.RFC3339)
		}
		return c.finish(ctx, o, text)
	})
}

func unsetOverride(ctx context.Context, c hubCall) error {
	attributes, err := parseAttributes(c.args[1:])
	if err != nil {
		return err
	}
	o, err := c.UnsetOverride(ctx, control.Selector{Rule: c.args[0], Attributes: attributes})
	if err != nil {
		return err
	}
	text := o.Target() + " had no override"
	if o.Existed {
		text = o.Target() + " no longer has an override"
	}
	return c.finish(ctx, o, text)
}

func listOverrides(ctx context.Context, c hubCall) error {
	all, err := c.ListOverrides(ctx, c.args...)
	if err != nil {
		return err
	}
	return showTable(c.cmd, all, func(w io.Writer) {
		fmt.Fprintln(w, "RULE\tCLIENT\tLIMIT\tBURST\tUNTIL")
		for _, o := range all {
			clients, burst, until := []string{}, "-", cmp.Or(timeText(o.Until), "-")
			for _, client := range o.Clients {
				clients = append(clients, client.Attribute+"="+client.Value)
			}
			if o.Burst > 0 {
				burst = fmt.Sprint(o.Burst)
			}
			fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\n", o.Rule, strings.Join(clients, " "), o.Limit, burst, until)
		}
	})
}
