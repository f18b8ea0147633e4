package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/simulations/tools/load"
)

// authHeaders are those from which /v1/auth takes attributes, unless the rules name others.
var authHeaders = map[string]string{
	"ip": "X-Forwarded-For", "path": "X-Forwarded-Uri", "method": "X-Forwarded-Method", "host": "X-Forwarded-Host", "api_key": "X-API-Key",
}

// A benchPlan is what the command line asks for.
type benchPlan struct {
	load             load.Load
	protocol, domain string
	key              string
	fixed, headers   map[string]string
}

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench [ATTRIBUTE=VALUE ...]",
		Short: "Measure how fast an agent decides",
		Long: `Send checks to an agent, and print its decisions a second, their latency, and
its CPU for each.

The checks are real. They spend tokens in every region, count towards bans and
metered usage, and compete with the proxy for the agent. Each has a made-up value
for the --key attribute, such as bench-0000000042, which keeps it out of your
clients' buckets. But a rule that does not go by that attribute is charged as
for any request.

By default the loop is closed: each caller writes again as soon as it has its
replies. That finds the most that the agent can do. To measure latency, open the
loop with --rate: checks then fall due on a schedule, and a late one counts from
when it should have left.

The exit status is 0 if every check got a decision, allowed or not.`,
		Example: `  quotasync bench
  quotasync bench --callers 4 --pipeline 32 --pattern hot
  quotasync bench --protocol grpc --rate 20000 --duration 30s
  quotasync bench --key tenant --pattern zipf --keys 1000000 path=/orders
  quotasync bench --protocol auth --key tenant --header tenant=X-Tenant --json`,
	}
	agent := addAgentFlags(cmd)
	addJSONFlag(cmd)
	var plan benchPlan
	l, flags := &plan.load, cmd.Flags()
	flags.StringVar(&plan.protocol, "protocol", "resp", "`name` of the protocol: resp, check (/v1/check), auth (/v1/auth), grpc or spop")
	flags.StringVar(&plan.key, "key", "ip", "the `attribute` whose value varies")
	flags.StringVar((*string)(&l.Keys.Pattern), "pattern", "uniform", "`name` of the keys' order: hot (one key), uniform, zipf, cycle (in turn) or unique (never repeating)")
	flags.Uint64Var(&l.Keys.Count, "keys", 1000, "`number` of keys, for uniform, zipf and cycle")
	flags.StringVar(&l.Keys.Prefix, "key-prefix", "bench-", "`text` that every key starts with")
	flags.IntVar(&l.Callers, "callers", 32, "connections, each of which writes and waits for the replies")
	flags.IntVar(&l.Depth, "pipeline", 1, "checks to a write")
	flags.IntVar(&l.Threads, "threads", 1, "threads that share the callers")
	flags.Float64Var(&l.Rate, "rate", 0, "checks a second in an open loop; 0 closes the loop")
	flags.DurationVar(&l.Duration, "duration", 5*time.Second, "how long to send, at most 1h")
	flags.Int64Var(&l.Requests, "requests", 0, "stop sooner, after this `number` of checks, rounded up to whole writes")
	flags.StringVar(&plan.domain, "domain", "bench", "`name` of the Envoy domain, for grpc")
	headers := flags.StringArray("header", nil, "for auth, a header that the rules name, as `ATTRIBUTE=HEADER`")
	cmd.Args = attributesInto(&plan.fixed)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if plan.headers, err = parseAttributes(*headers); err != nil {
			return usageErrorf("--header is %q: want ATTRIBUTE=HEADER, such as tenant=X-Tenant, once for each attribute", *headers)
		}
		if err := plan.complete(agent); err != nil {
			return usageError{err}
		}
		rule, err := plan.peek(cmd.Context(), agent)
		if err != nil {
			return err
		}
		if rule == "" {
			cmd.PrintErrf("No native rule limits these checks, so they may reach no bucket. Name your rules' attributes with --key and ATTRIBUTE=VALUE.\n")
		}
		cmd.PrintErrf("Spending real tokens for up to %v, as %s=%s and the like.\n", l.Duration, plan.key, l.Keys.Name(l.Keys.First))
		result, runErr := load.Run(cmd.Context(), *l)
		report := newBenchReport(&plan, rule, result)
		if result.Decisions()+result.Failed > 0 || runErr == nil {
			err = showTable(cmd, report, report.print)
		}
		if runErr != nil {
			return fmt.Errorf("the run against %s broke off: %w", agent.socket, runErr)
		} else if result.Failed > 0 {
			return fmt.Errorf("%d checks got no decision; the first got %q", result.Failed, result.FirstFailure)
		}
		return err
	}
	return cmd
}

// complete fills in the load, and checks it.
func (p *benchPlan) complete(agent *agentClient) error {
	l := &p.load
	l.Network, l.Addresses, l.Timeout = "unix", []string{agent.socket}, agent.timeout
	if l.Keys.Pattern == load.Unique {
		l.Keys.First = rand.Uint64N(5_000_000_000) // so that the keys of the last run are not likely to return
	}
	if _, isFixed := p.fixed[p.key]; isFixed || p.key == "" {
		return fmt.Errorf("--key is %q: it must name an attribute, and one that is not given a value", p.key)
	}
	attributes := []load.Attribute{{Name: p.key}}
	for _, name := range slices.Sorted(maps.Keys(p.fixed)) {
		attributes = append(attributes, load.Attribute{Name: name, Value: p.fixed[name]})
	}
	switch others := attributes[1:]; p.protocol {
	case "resp":
		l.Protocol = load.RESP(p.key, others...)
	case "check":
		l.Protocol = load.Check(p.key, others...)
	case "grpc":
		l.Protocol = load.GRPC(p.domain, p.key, others...)
	case "spop":
		l.Protocol = load.SPOP(p.key, others...)
	case "auth":
		headers := maps.Clone(authHeaders)
		maps.Copy(headers, p.headers)
		for i, a := range attributes {
			attributes[i].Name = headers[a.Name]
			if headers[a.Name] == "" {
				return fmt.Errorf("/v1/auth has no standard header for %q: name the one in your rules, as in --header tenant=X-Tenant", a.Name)
			}
		}
		l.Protocol = load.Get("/v1/auth", attributes[0].Name, others...)
	default:
		return fmt.Errorf("--protocol is %q, want resp, check, auth, grpc or spop", p.protocol)
	}
	return l.Validate()
}

// peek spends nothing. It makes sure that the agent decides, and returns the rule that it reports for the first key.
func (p *benchPlan) peek(ctx context.Context, agent *agentClient) (rule string, err error) {
	attributes := maps.Clone(p.fixed)
	attributes[p.key] = p.load.Keys.Name(p.load.Keys.First)
	reply, _, err := agent.call(ctx, bucket.OpCheck, checkRequest{Attributes: attributes})
	if reply.Reason == "missing_attribute" {
		return "", fmt.Errorf("rule %q requires an attribute that these checks lack: add it as ATTRIBUTE=VALUE, or name it with --key", reply.Rule)
	}
	return reply.Rule, err
}
