package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/control"
	"github.com/quotasync/quotasync/sync/hub/events"
)

// followEvery is how often --follow asks for more at the end of the log.
const followEvery = 250 * time.Millisecond

const missedEvents = "events after the cursor may have been dropped from the log, or lost with Redis's data; all that are still kept follow"

func newEventsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "events",
		Short: "List thresholds that clients passed, credit that ran out, and bans",
		Long: `List the events of the last 30 days, oldest first: quota.threshold for a rule with
'notify', credit.exhausted and client.banned.

Each has a cursor. Give the last one as --after to read on from there.`,
		Example: `  quotasync events --nats nats://nats:4222
  quotasync events --after 1793404800000000 --limit 100 --json
  quotasync events --follow --json | jq -c 'select(.threshold == 80)'`,
		Args: cobra.NoArgs,
	}
	addTimeoutFlag(cmd)
	after := cmd.Flags().String("after", "", "start after this `cursor` (default: at the oldest event)")
	limit := cmd.Flags().Int("limit", 0, "stop after this `number` of events (default: all)")
	follow := cmd.Flags().BoolP("follow", "f", false, "go on printing events as they are raised; with --json, one a line")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		switch {
		case *limit < 0:
			return usageErrorf("--limit is %d, want at least 1", *limit)
		case *limit > 0 && *follow:
			return usageErrorf("--follow never ends, so it takes no --limit")
		}
		_, err := events.ParseCursor(*after)
		return wrongUsage(err)
	}
	return hubCommand(cmd, func(ctx context.Context, c hubCall) error {
		if *follow {
			return followEvents(ctx, c, *after)
		}
		return listEvents(ctx, c, *after, *limit)
	})
}

func listEvents(ctx context.Context, c hubCall, after string, limit int) error {
	all := events.Page{Events: []events.Event{}, Next: after, More: true}
	for all.More && (limit == 0 || len(all.Events) < limit) {
		size := events.MaxPage
		if limit > 0 {
			size = min(size, limit-len(all.Events))
		}
		page, err := c.Events(ctx, all.Next, size)
		if err != nil {
			return err
		}
		all.Missed = all.Missed || page.Missed && after != ""
		all.Events, all.Next, all.More = append(all.Events, page.Events...), page.Next, page.More
	}
	if all.Missed {
		warn(c.cmd, missedEvents)
	}
	return showTable(c.cmd, all, func(w io.Writer) {
		if len(all.Events) == 0 {
			fmt.Fprintln(w, "no events")
			return
		}
		fmt.Fprintln(w, "CURSOR\tTIME\tTYPE\tRULE\tCLIENT\tDETAIL")
		for _, event := range all.Events {
			fmt.Fprintln(w, strings.Join(eventCells(event), "\t"))
		}
	})
}

// followEvents outlasts a ledger that is away, but not its own connection to NATS.
func followEvents(ctx context.Context, c hubCall, after string) error {
	out := c.cmd.OutOrStdout()
	lines := newJSONEncoder(out)
	for answered, failing, warned := false, false, after == ""; ; {
		page, err := c.Events(ctx, after, events.MaxPage)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			if page.Missed && !warned {
				warn(c.cmd, missedEvents)
			}
			after, answered, failing, warned = page.Next, true, false, page.More && (warned || page.Missed)
		case !answered || errors.As(err, new(control.BadRequestError)):
			return err
		case c.Disconnected():
			return fmt.Errorf("%w; read on with --after %s", err, after)
		case !failing:
			failing = true
			warn(c.cmd, err.Error()+"; trying again")
		}
		for _, event := range page.Events {
			if wantsJSON(c.cmd) {
				err = lines.Encode(event)
			} else {
				_, err = fmt.Fprintln(out, strings.Join(eventCells(event), "  "))
			}
			if err != nil {
				return err
			}
		}
		if !page.More {
			bus.Pause(ctx, followEvery)
		}
	}
}

func eventCells(e events.Event) []string {
	var client []string
	for _, name := range slices.Sorted(maps.Keys(e.Attributes)) {
		client = append(client, oneWord(name)+"="+oneWord(e.Attributes[name]))
	}
	var detail string
	switch e.Type {
	case events.QuotaThreshold:
		detail = fmt.Sprintf("%d%%: %d of %d used, resets at %s", e.Threshold, e.Used, e.Limit, e.ResetsAt.Format(time.RFC3339))
	case events.CreditExhausted:
		detail = fmt.Sprintf("the last grant, of %d, is spent", e.Limit)
	case events.ClientBanned:
		detail = "until " + e.Until.Format(time.RFC3339)
	}
	return []string{e.Cursor, e.Time.Format(time.RFC3339), oneWord(string(e.Type)), oneWord(e.Rule), strings.Join(client, " "), detail}
}
