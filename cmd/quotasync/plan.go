package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/control"
)

// maxPlanList bounds the file of an import. A larger one is refused.
const maxPlanList = 1 << 30

func newPlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan",
		Short: "Say who is on which plan",
		Long: `Put clients on the plans that the rules name, such as free and pro. Who is on which
is kept in the ledger, and reaches every agent that has --nats.`,
		Example: `  quotasync plan set tenant=42 pro --nats nats://nats:4222
  quotasync plan import customers.csv --nats nats://nats:4222`,
	}
	cmd.AddCommand(changingCommand(&cobra.Command{
		Use:   "set ATTRIBUTE=VALUE PLAN",
		Short: "Put a client on a plan",
		Long: `Put a client on a plan, on every agent that has --nats.

The plan must be under some rule's "plans" or in a class of its "fair", in the
pushed set or in the file of a live agent. What the client has used is kept where
the period is the same.`,
		Example: "  quotasync plan set tenant=42 pro --nats nats://nats:4222",
		Args:    wantArgs(2, 2, "a client and a plan, as in tenant=42 pro"),
	}, onClient(setPlan)), changingCommand(&cobra.Command{
		Use:   "unset ATTRIBUTE=VALUE",
		Short: "Take a client off its plan",
		Long: `Take a client off its plan, on every agent that has --nats. It is no error if it
was on none.`,
		Example: "  quotasync plan unset tenant=42 --nats nats://nats:4222",
		Args:    wantArgs(1, 1, "one client, as in tenant=42"),
	}, onClient(unsetPlan)), newPlanListCommand(), newPlanImportCommand())
	return cmd
}

func setPlan(ctx context.Context, c hubCall, who control.Attribute) error {
	change, err := c.SetPlan(ctx, who, c.args[1])
	if err != nil {
		return err
	}
	return c.finish(ctx, change, fmt.Sprintf("%s is on plan %s", change.Assignment.Client, change.Assignment.Plan))
}

func unsetPlan(ctx context.Context, c hubCall, who control.Attribute) error {
	change, err := c.UnsetPlan(ctx, who)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("%s was not on a plan", change.Assignment.Client)
	if change.Removed > 0 {
		text = fmt.Sprintf("%s is no longer on a plan", change.Assignment.Client)
	}
	return c.finish(ctx, change, text)
}

func newPlanListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list [ATTRIBUTE=VALUE ...]",
		Short: "List who is on which plan",
		Long: `List the plan of every client that has one, or of the clients named. Sensitive
values are shown as a prefix and a hash.`,
		Example: `  quotasync plan list --nats nats://nats:4222 --plan pro
  quotasync plan list --nats nats://nats:4222 tenant=42`,
	}
	only := cmd.Flags().String("plan", "", "list only the clients on the plan of this `name`")
	return hubCommand(cmd, func(ctx context.Context, c hubCall) (err error) {
		clients := make([]control.Attribute, len(c.args)) // not a map: they may share an attribute
		for i, arg := range c.args {
			if clients[i], err = parseAttribute(arg); err != nil {
				return err
			}
		}
		c.OnWarning = func(text string) { warn(cmd, "--plan: "+text) }
		all, err := c.ListPlans(ctx, clients, *only)
		if err != nil {
			return err
		}
		return showTable(c.cmd, all, func(w io.Writer) {
			fmt.Fprintln(w, "CLIENT\tPLAN")
			for _, a := range all {
				fmt.Fprintf(w, "%s=%s\t%s\n", a.Attribute, a.Value, a.Plan)
			}
		})
	})
}

func newPlanImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Put many clients on plans, all or nothing",
		Long: `Put the clients of a CSV file on their plans. Others keep theirs. FILE may be - for
standard input.

The header names a column after the attribute ("API Key" means api_key), and one
"plan". If any row is faulty, every fault is printed and nothing changes.`,
		Example: "  quotasync plan import customers.csv --nats nats://nats:4222",
		Args:    wantArgs(1, 1, "one CSV file"),
	}
	attribute := cmd.Flags().String("attribute", "", "`name` of the attribute that the file lists, if its header leaves that open")
	return changingCommand(cmd, func(ctx context.Context, c hubCall) error {
		data, err := readInput(c.cmd, c.args[0], maxPlanList)
		if err != nil {
			return err
		}
		list, err := c.ReadPlanList(ctx, c.args[0], data, *attribute)
		if err != nil {
			return err
		}
		c.cmd.PrintErrf("read %s of %s\n", userfile.Plural(len(list.Assignments), "assignment"), list.Attribute)
		change, err := c.ImportPlans(ctx, list, uploadProgress(cmd))
		if err != nil {
			return err
		}
		return c.finish(ctx, change, fmt.Sprintf("imported %s: %d new, %d changed, %d unchanged",
			userfile.Plural(len(list.Assignments), "assignment"), change.Added, change.Changed, change.Unchanged))
	})
}

// uploadProgress prints plain lines, which suit a log as well as a terminal.
func uploadProgress(cmd *cobra.Command) func(done, total int) {
	var shownAt time.Time
	return func(done, total int) {
		if total > 0 && (done == total || time.Since(shownAt) > time.Second/2) {
			shownAt = time.Now()
			cmd.PrintErrf("uploaded %d%%\n", 100*done/total)
		}
	}
}
