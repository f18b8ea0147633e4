package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/control"
)

func newCreditCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "credit",
		Short: "Give a client credit beyond its limit",
		Long: `Grant a client credit under a rule that has "credits: true". It is spent once the
limit is gone, earliest expiry first, and what is left carries over to later periods.`,
		Example: `  quotasync credit add org=42 budget 20000 --id evt_1 --nats nats://nats:4222
  quotasync credit list org=42 --nats nats://nats:4222`,
	}
	cmd.AddCommand(newCreditAddCommand(), hubCommand(&cobra.Command{
		Use:   "list ATTRIBUTE=VALUE",
		Short: "List a client's grants",
		Long: `List a client's grants, and how much of each is spent, expired, voided and left.
A grant that has ended is listed for at least 90 days, unless the client has 500.`,
		Example: "  quotasync credit list org=42 --nats nats://nats:4222",
		Args:    wantArgs(1, 1, "one client, as in org=42"),
	}, onClient(listCredits)), changingCommand(&cobra.Command{
		Use:     "void ATTRIBUTE=VALUE ID",
		Short:   "Take back what is left of a grant",
		Long:    `Take back what is left of a grant. What it has paid for stays paid, and its id stays taken.`,
		Example: "  quotasync credit void org=42 evt_1 --nats nats://nats:4222",
		Args:    wantArgs(2, 2, "a client and a grant's id, as in org=42 evt_1"),
	}, onClient(voidCredit)))
	for _, sub := range cmd.Commands() {
		addTimeoutFlag(sub)
	}
	return cmd
}

func newCreditAddCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add ATTRIBUTE=VALUE RULE AMOUNT --id ID",
		Short: "Grant a client credit",
		Long: `Grant a client an amount of credit under one rule, on every agent that has --nats.

It is safe to repeat: an id that the client already has grants nothing more.`,
		Example: `  quotasync credit add org=42 budget 20000 --id evt_1 --nats nats://nats:4222
  quotasync credit add org=42 budget 500 --id trial --expires-at 2030-01-31T00:00:00Z --nats nats://nats:4222`,
		Args: wantArgs(3, 3, "a client, a rule and an amount, as in org=42 budget 20000"),
	}
	id := cmd.Flags().String("id", "", "names the grant, such as by its payment; required")
	expiry := cmd.Flags().String("expires-at", "", "when what is left expires, as an RFC 3339 `time` (default: never)")
	return changingCommand(cmd, onClient(func(ctx context.Context, c hubCall, who control.Attribute) error {
		amount, err := rules.ParseCount(c.args[2])
		if err != nil {
			return usageErrorf("the amount: %w", err)
		}
		r := control.CreditRequest{ID: *id, Rule: c.args[1], Amount: amount}
		if *id == "" {
			return usageErrorf("give the grant an --id, such as its payment's, so that a repeat grants nothing")
		}
		if cmd.Flag("expires-at").Changed {
			if r.ExpiresAt, err = time.Parse(time.RFC3339, *expiry); err != nil {
				return usageErrorf("--expires-at is %.40q, want a time such as 2030-01-31T00:00:00Z", *expiry)
			}
		}
		change, err := c.AddCredit(ctx, who, r)
		if err != nil {
			return err
		}
		text := fmt.Sprintf("granted %d under %s as %s", change.Amount, change.Rule, change.ID)
		if change.Repeat {
			text = fmt.Sprintf("%s was granted before, so nothing was added: %d of %d left", change.ID, change.Left, change.Amount)
		}
		return c.finish(ctx, change, text)
	}))
}

func voidCredit(ctx context.Context, c hubCall, who control.Attribute) error {
	change, err := c.VoidCredit(ctx, who, c.args[1])
	if err != nil {
		return err
	}
	return c.finish(ctx, change, fmt.Sprintf("%s is void: %d of %d taken back", change.ID, change.Voided, change.Amount))
}

func listCredits(ctx context.Context, c hubCall, who control.Attribute) error {
	credits, err := c.ListCredits(ctx, who)
	if err != nil {
		return err
	}
	return showTable(c.cmd, credits, func(w io.Writer) {
		fmt.Fprintln(w, "ID\tRULE\tAMOUNT\tSPENT\tEXPIRED\tVOIDED\tLEFT\tEXPIRES")
		for _, g := range credits {
			expires := cmp.Or(timeText(g.ExpiresAt), "-")
			fmt.Fprintf(w, "%s\t%s\t%d\t%d\t%d\t%d\t%d\t%s\n", oneWord(g.ID), oneWord(g.Rule), g.Amount, g.Spent, g.Expired, g.Voided, g.Left, expires)
		}
	})
}
