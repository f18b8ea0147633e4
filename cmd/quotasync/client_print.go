package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/sync/control"
)

func clientName(c *control.Client) string { return c.Attribute + "=" + c.Value }

// clientFields are each empty if the client lacks them.
type clientFields struct{ plan, limits, anchor, version, scheduled string }

func fieldsOfClient(c *control.Client) clientFields {
	f := clientFields{plan: c.Plan, limits: joinLimits(c.Limits), anchor: timeText(c.Anchor)}
	if c.Version != nil {
		f.version = fmt.Sprint(*c.Version)
	}
	if next := c.Scheduled; next != nil {
		f.scheduled = cmp.Or(next.Plan, "no plan")
		if len(next.Limits) > 0 {
			f.scheduled += " with " + joinLimits(next.Limits)
		}
		f.scheduled += " at " + next.At.Format(time.RFC3339)
	}
	return f
}

func joinLimits(limits map[string]control.Limit) string {
	var all []string
	for _, rule := range slices.Sorted(maps.Keys(limits)) {
		all = append(all, rule+"="+string(limits[rule]))
	}
	return strings.Join(all, ", ")
}

// describeClient returns a line for the client, and one for each field that it has.
func describeClient(c *control.Client) string {
	f, text := fieldsOfClient(c), clientName(c)
	if (f == clientFields{version: f.version}) {
		text += " has no plan, own limit or anchor"
	}
	for _, field := range [][2]string{{"plan", f.plan}, {"limits", f.limits}, {"anchor", f.anchor}, {"scheduled", f.scheduled}, {"version", f.version}} {
		if field[1] != "" {
			text += fmt.Sprintf("\n  %-9s  %s", field[0], field[1])
		}
	}
	return text
}

func printClients(w io.Writer, all []control.Client) {
	fmt.Fprintln(w, "CLIENT\tPLAN\tLIMITS\tANCHOR\tVERSION\tSCHEDULED")
	for i := range all {
		f := fieldsOfClient(&all[i])
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\n", clientName(&all[i]),
			cmp.Or(f.plan, "-"), cmp.Or(f.limits, "-"), cmp.Or(f.anchor, "-"), cmp.Or(f.version, "-"), cmp.Or(f.scheduled, "-"))
	}
}

func printAccount(w io.Writer, a *control.Account) {
	fmt.Fprintln(w, describeClient(&a.Client))
	if len(a.Buckets) > 0 {
		fmt.Fprintln(w, "\nRULE\tFOR\tLIMIT\tUSED\tREMAINING\tCREDIT\tRESETS")
	}
	for _, b := range a.Buckets {
		var others []string
		for _, name := range slices.Sorted(maps.Keys(b.Attributes)) {
			if name != a.Attribute {
				others = append(others, name+"="+b.Attributes[name])
			}
		}
		remaining, resets := fmt.Sprint(b.Remaining), cmp.Or(timeText(b.ResetsAt), "-")
		if b.Remaining < 0 && b.Limit < 0 {
			remaining = "-"
		}
		if !b.BannedUntil.IsZero() {
			remaining = "banned until " + b.BannedUntil.Format(time.RFC3339)
		}
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\t%d\t%s\n", b.Rule, terminalText(cmp.Or(strings.Join(others, " "), "-")), b.Rate, b.Used, remaining, b.Credit, resets)
	}
	if a.MoreBuckets {
		fmt.Fprintln(w, "There may be more buckets with further attributes.")
	}
}
