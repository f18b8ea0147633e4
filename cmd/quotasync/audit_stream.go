package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/audit"
)

// trailCommand gives cmd the flags that find the audit trail, and has it run with the trail open.
func trailCommand(cmd *cobra.Command, run func(*audit.Trail, *hubLink) error) *cobra.Command {
	link, timeout := addHubLinkFlags(cmd), addTimeoutFlag(cmd)
	domain := cmd.Flags().String("domain", "", "JetStream `domain` that has the stream, if --nats is a leaf node")
	addJSONFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := cmp.Or(link.check(), checkTimeoutFlag(cmd)); err != nil {
			return err
		}
		trail, err := audit.Dial(audit.Place{NATS: link.endpoint, Prefix: link.prefix, Domain: *domain, Timeout: *timeout})
		if err != nil {
			return err
		}
		defer trail.Close()
		return run(trail, link)
	}
	return cmd
}

func newAuditSetupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Create the trail's stream, or change its retention",
		Long: `Create the JetStream stream that agents with --audit write to. It forbids deletes
and purges; the oldest batches go once either bound is reached.

It is safe to run again, and then changes only what is given.`,
		Example: `  quotasync audit setup --nats nats://nats:4222
  quotasync audit setup --max-age 400d --max-bytes 200GiB --replicas 3`,
		Args: cobra.NoArgs,
	}
	var wanted audit.Retention
	flags := cmd.Flags()
	flags.Var((*longSpan)(&wanted.MaxAge), "max-age", fmt.Sprintf("`span` for which a batch is kept (at first %s)", new(longSpan(audit.DefaultMaxAge))))
	flags.Var((*byteSize)(&wanted.MaxBytes), "max-bytes", fmt.Sprintf("`size` of the stream (at first %s)", new(byteSize(audit.DefaultMaxBytes))))
	flags.IntVar(&wanted.Replicas, "replicas", 0, "how many servers of a cluster keep a copy (at first 1)")
	shrink := flags.Bool("shrink", false, "allow a lower bound than the stream has, which deletes what lies beyond it")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if wanted.Replicas < 0 || wanted.Replicas > 5 {
			return usageErrorf("--replicas is %d, want 1 to 5", wanted.Replicas)
		}
		return nil
	}
	return trailCommand(cmd, func(trail *audit.Trail, _ *hubLink) error {
		stream, err := trail.Setup(cmd.Context(), wanted, *shrink)
		switch {
		case errors.Is(err, audit.ErrShrinks):
			return fmt.Errorf("%w; add --shrink if you mean it", err)
		case err != nil:
			return err
		}
		state := fmt.Sprintf("holds %d batches in %s", stream.Batches, new(byteSize(stream.Bytes)))
		if stream.Created {
			state = "is created"
		}
		return showLine(cmd, stream, fmt.Sprintf("stream %s %s; it keeps up to %s and %s, in %s",
			stream.Name, state, new(longSpan(stream.MaxAge)), new(byteSize(stream.MaxBytes)), userfile.Plural(stream.Replicas, "replica")))
	})
}

func newAuditVerifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Find altered, missing and reordered batches",
		Long: `Check each batch's hash, and the chain of each run of an agent. The exit status
is 1 if anything is wrong.

The hashes have no key, so whoever controls NATS could rewrite a chain to its end.
To catch that too, keep the output of --json out of their reach, and give it to a
later --against.`,
		Example: `  quotasync audit verify --nats nats://nats:4222
  quotasync audit verify --against monday.json --json > tuesday.json`,
		Args: cobra.NoArgs,
	}
	against := cmd.Flags().String("against", "", "`file` with an earlier output of --json, whose chains must still be there")
	var anchors []*audit.Chain
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		anchors, err = readAnchors(*against)
		return err
	}
	return trailCommand(cmd, func(trail *audit.Trail, _ *hubLink) error {
		report, err := trail.Verify(cmd.Context(), anchors)
		if err != nil {
			return err
		}
		return failIf(!report.Intact, show(cmd, report, func(w io.Writer) { printAuditReport(w, report) }))
	})
}

func readAnchors(path string) ([]*audit.Chain, error) {
	if path == "" {
		return nil, nil
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--against: %w", err)
	}
	var earlier audit.Report
	err = json.Unmarshal(userfile.ToUTF8(data), &earlier)
	if err != nil || earlier.Chains == nil || slices.Contains(earlier.Chains, nil) {
		return nil, fmt.Errorf("--against: %s is not what 'quotasync audit verify --json' prints", path)
	}
	return earlier.Chains, nil
}

func printAuditReport(out io.Writer, r *audit.Report) {
	for _, p := range r.Problems {
		if p.Sequence == 0 {
			fmt.Fprintf(out, "%s: %s\n", p.Kind, p.Detail)
		} else {
			fmt.Fprintf(out, "%s at sequence %d: %s\n", p.Kind, p.Sequence, p.Detail)
		}
	}
	verdict, open := "intact", 0
	if !r.Intact {
		verdict = "NOT INTACT, " + userfile.Plural(len(r.Problems)+r.Unlisted, "problem")
	}
	fmt.Fprintf(out, "%s: %d decisions in %d batches, from %s\n", verdict, r.Decisions, r.Batches, userfile.Plural(len(r.Chains), "run"))
	for _, c := range r.Chains {
		if !c.Closed {
			open++
		}
		if c.Dropped > 0 {
			fmt.Fprintf(out, "%s/%s dropped %d decisions, and recorded the gaps\n", oneWord(c.Region), oneWord(c.Agent), c.Dropped)
		}
	}
	if open > 0 {
		fmt.Fprintf(out, "%s still going or not stopped cleanly: the last decisions of such a run may be absent\n", userfile.Plural(open, "run"))
	}
	if r.Oldest > 1 {
		fmt.Fprintf(out, "batches before sequence %d have aged out\n", r.Oldest)
	}
	if r.Anchored+r.AnchorsExpired > 0 {
		fmt.Fprintf(out, "of the earlier report's chains, %d are unchanged and %d have aged out\n", r.Anchored, r.AnchorsExpired)
	}
}
