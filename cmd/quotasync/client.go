package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/control"
)

func newClientCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "client",
		Short: "Keep a client's plan, own limits and anchor",
		Long: `Keep what is true of one client: its plan, its own limits, the anchor of its periods,
and a change that is scheduled. All of it is kept in the ledger, and reaches every agent
that has --nats. "plan", "override" and the management API work on the same data.`,
		Example: `  quotasync client set org=42 --plan pro --limit budget=500/month --nats nats://nats:4222
  quotasync client show org=42 --nats nats://nats:4222`,
	}
	cmd.AddCommand(newClientSetCommand(), hubCommand(&cobra.Command{
		Use:   "show ATTRIBUTE=VALUE",
		Short: "Show a client, and what it has used",
		Long: `Show a client's plan, own limits, anchor and scheduled change, and each of its buckets
as the ledger has it. It spends nothing.`,
		Example: "  quotasync client show org=42 --nats nats://nats:4222",
		Args:    wantArgs(1, 1, "one client, as in org=42"),
	}, onClient(showClient)), newClientListCommand(), newClientImportCommand(), newClientDeleteCommand())
	return cmd
}

func showClient(ctx context.Context, c hubCall, who control.Attribute) error {
	account, err := c.Account(ctx, who)
	if err != nil {
		return err
	}
	return showTable(c.cmd, account, func(w io.Writer) { printAccount(w, account) })
}

func newClientListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the clients",
		Long: `List every client that has a plan, an own limit, an anchor, a scheduled change or
credit. Sensitive values are shown as a prefix and a hash.`,
		Example: "  quotasync client list --plan pro --search acme --nats nats://nats:4222",
		Args:    wantArgs(0, 0, "no arguments"),
	}
	var q control.ClientQuery
	cmd.Flags().StringVar(&q.Attribute, "attribute", "", "list only the clients of the attribute of this `name`")
	cmd.Flags().StringVar(&q.Plan, "plan", "", "list only the clients on the plan of this `name`")
	cmd.Flags().StringVar(&q.Prefix, "search", "", "list only the clients whose value begins with this `text`")
	return hubCommand(cmd, func(ctx context.Context, c hubCall) error {
		page, err := c.ListClients(ctx, q)
		if err != nil {
			return err
		}
		return showTable(c.cmd, page.Clients, func(w io.Writer) { printClients(w, page.Clients) })
	})
}

func newClientImportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "import FILE",
		Short: "Set many clients, all or nothing",
		Long: `Set the clients of a CSV file. FILE may be - for standard input.

The header names a column after the attribute, and any of "plan", "anchor", "version" and
the names of rules, which hold own limits. An empty cell removes its field. Fields with no
column, and other clients, stay as they are. If any row is faulty, or has a lower version
than is stored, nothing changes.`,
		Example: "  quotasync client import customers.csv --nats nats://nats:4222",
		Args:    wantArgs(1, 1, "one CSV file"),
	}
	attribute := cmd.Flags().String("attribute", "", "`name` of the attribute that the file lists, if its header leaves that open")
	return changingCommand(cmd, func(ctx context.Context, c hubCall) error {
		data, err := readInput(c.cmd, c.args[0], maxPlanList)
		if err != nil {
			return err
		}
		list, err := c.ReadClientList(ctx, c.args[0], data, *attribute)
		if err != nil {
			return err
		}
		count := userfile.Plural(len(list.Rows), "client")
		c.cmd.PrintErrf("read %s of %s\n", count, list.Attribute)
		change, err := c.ImportClients(ctx, list, uploadProgress(cmd))
		if err != nil {
			return err
		}
		return c.finish(ctx, change, fmt.Sprintf("imported %s: %d new, %d changed, %d removed, %d unchanged",
			count, change.Added, change.Changed, change.Removed, change.Unchanged))
	})
}

func newClientDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete ATTRIBUTE=VALUE",
		Short: "Remove a client's plan, own limits, anchor and scheduled change",
		Long: `Remove a client's plan, own limits, anchor and scheduled change. Its credit, usage and
version stay. It is no error if it had nothing.`,
		Example: "  quotasync client delete org=42 --nats nats://nats:4222",
		Args:    wantArgs(1, 1, "one client, as in org=42"),
	}
	version := addVersionFlag(cmd)
	return changingCommand(cmd, onClient(func(ctx context.Context, c hubCall, who control.Attribute) error {
		change, err := c.DeleteClient(ctx, who, version())
		if err != nil {
			return err
		}
		if !change.Existed {
			return c.finish(ctx, change, clientName(&change.Client)+" had nothing to remove")
		}
		return c.finish(ctx, change, describeClient(&change.Client))
	}))
}

// addVersionFlag's result returns nil unless the flag was given.
func addVersionFlag(cmd *cobra.Command) func() *int64 {
	version := cmd.Flags().Int64("version", 0, "your `number` for this state of the client; a lower one than is stored is refused")
	return func() *int64 {
		if !cmd.Flag("version").Changed {
			return nil
		}
		return version
	}
}
