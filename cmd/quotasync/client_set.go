package main

import (
	"context"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/control"
	"github.com/quotasync/quotasync/sync/hub/catalog/planlist"
)

func newClientSetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set ATTRIBUTE=VALUE",
		Short: "Change a client's plan, own limits, anchor or scheduled change",
		Long: `Change what the flags name, as one change, and leave the rest. An empty value removes:
--plan "", --anchor "" or --limit RULE=.

--next-plan and --next-limit schedule a change, which replaces the plan and all own limits
when the client's current period ends, or at the time of --at.`,
		Example: `  quotasync client set org=42 --plan pro --anchor 2026-01-31 --version 17 --nats nats://nats:4222
  quotasync client set org=42 --limit budget=500/month --limit streams=20 --nats nats://nats:4222
  quotasync client set org=42 --next-plan free --nats nats://nats:4222`,
		Args: wantArgs(1, 1, "one client, as in org=42"),
	}
	f, flags := clientFlags{cmd: cmd, version: addVersionFlag(cmd)}, cmd.Flags()
	flags.StringVar(&f.plan, "plan", "", "put it on the plan of this `name`")
	flags.StringArrayVar(&f.limits, "limit", nil, "give it its own limit, as `RULE=LIMIT`; may be repeated")
	flags.StringVar(&f.anchor, "anchor", "", "count the periods of anchored rules from this `time`, such as 2026-01-31 or 2026-01-31T09:30:00Z")
	flags.StringVar(&f.nextPlan, "next-plan", "", "schedule a change to the plan of this `name`")
	flags.StringArrayVar(&f.nextLimits, "next-limit", nil, "schedule an own limit, as `RULE=LIMIT`; may be repeated")
	flags.StringVar(&f.at, "at", "", "make the scheduled change at this `time` (default: the end of the current period)")
	flags.BoolVar(&f.unschedule, "unschedule", false, "cancel the scheduled change")
	return changingCommand(cmd, onClient(func(ctx context.Context, c hubCall, who control.Attribute) error {
		patch, err := f.patch()
		if err != nil {
			return err
		}
		change, err := c.PatchClient(ctx, who, patch)
		if err != nil {
			return err
		}
		return c.finish(ctx, change, describeClient(&change.Client))
	}))
}

type clientFlags struct {
	cmd                        *cobra.Command
	plan, anchor, nextPlan, at string
	limits, nextLimits         []string
	unschedule                 bool
	version                    func() *int64
}

func (f *clientFlags) patch() (p control.ClientPatch, err error) {
	given := f.cmd.Flags().Changed
	scheduling := given("next-plan") || given("next-limit")
	p.Version = f.version()
	p.Plan.Given, p.Limits.Given, p.Anchor.Given, p.Scheduled.Given = given("plan"), given("limit"), given("anchor"), scheduling || f.unschedule
	switch {
	case scheduling && f.unschedule:
		return p, usageErrorf("--unschedule cancels what --next-plan and --next-limit set: give one or the other")
	case given("at") && !scheduling:
		return p, usageErrorf("--at is the time of a scheduled change: give --next-plan or --next-limit too")
	case !p.Plan.Given && !p.Limits.Given && !p.Anchor.Given && !p.Scheduled.Given && p.Version == nil:
		return p, usageErrorf("say what to change, as with --plan, --limit, --anchor or --next-plan")
	}
	p.Plan.Value = f.plan
	if p.Limits.Value, err = parseLimitFlags("limit", f.limits); err != nil {
		return p, err
	}
	if p.Anchor.Value, err = parseTimeFlag("anchor", f.anchor); err != nil || !scheduling {
		return p, err
	}
	next := &control.Schedule{Plan: f.nextPlan}
	if next.Limits, err = parseLimitFlags("next-limit", f.nextLimits); err != nil {
		return p, err
	}
	next.At, err = parseTimeFlag("at", f.at)
	p.Scheduled.Value = next
	return p, err
}

func parseLimitFlags(flag string, values []string) (map[string]control.Limit, error) {
	limits := map[string]control.Limit{}
	for _, value := range values {
		cut := strings.LastIndexByte(value, '=')
		if cut < 1 {
			return nil, usageErrorf("--%s is %q, want RULE=LIMIT, such as budget=500/month", flag, value)
		}
		if _, repeated := limits[value[:cut]]; repeated {
			return nil, usageErrorf("--%s names rule %q twice", flag, value[:cut])
		}
		limits[value[:cut]] = control.Limit(value[cut+1:])
	}
	return limits, nil
}

// parseTimeFlag returns zero for "".
func parseTimeFlag(flag, text string) (t time.Time, err error) {
	if text == "" {
		return t, nil
	}
	if t, err = planlist.ParseTime(text); err != nil {
		return t, usageErrorf("--%s: %w", flag, err)
	}
	return t, nil
}
