package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/control"
)

const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// errReported ends a command with exitFailed when it has already printed why.
var errReported = errors.New("already reported")

// failIf is for a command whose output is its verdict. An error in printing that comes first.
func failIf(failed bool, printErr error) error {
	if failed && printErr == nil {
		return errReported
	}
	return printErr
}

// A usageError ends a command with exitUsage.
type usageError struct{ error }

func usageErrorf(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// wrongUsage makes a usageError of any but nil.
func wrongUsage(err error) error {
	if err != nil {
		return usageError{err}
	}
	return nil
}

// addCommands adds every top-level command, to its section of the root's help.
func addCommands(root *cobra.Command) {
	group := func(title string, constructors ...func() *cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		root.SetHelpCommandGroupID(title) // it ends up in the last
		for _, newCommand := range constructors {
			cmd := newCommand()
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("Try it:", newDemoCommand, newSimCommand, newReplayCommand, newBenchCommand)
	group("Run it:", newAgentCommand, newLedgerCommand, newKeygenCommand)
	group("See what is happening:", newDoctorCommand, newEventsCommand, newTopCommand, newStatusCommand, newCheckCommand, newInspectCommand, newAuditCommand, newUsageCommand)
	group("Change limits:", newRulesCommand, newClientCommand, newPlanCommand, newOverrideCommand, newCreditCommand, newResetCommand, newRegionCommand)
	group("Keep the ledger's data:", newBackupCommand, newRestoreCommand)
	group("About this program:", newVersionCommand, newCompletionCommand, newManCommand)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "quotasync",
		Short: "One rate limit across many regions, at the speed of a local call",
		Long: `quotasync enforces one rate limit or quota across many regions, at the speed of
a local call. Proxies ask an agent on their own host; agents settle up with a
ledger in the background.

Every flag can also be set in the environment (--log-level is QUOTASYNC_LOG_LEVEL)
or in the --config file, in that order of precedence. In the file, a section named
after a command applies to that command alone:

  log-level: debug
  agent:
    region: eu

Exit status: 0 done or allowed, 1 failed or denied, 2 wrong usage. With --json, a
command that fails with nothing to show prints {"error", "exit_code"}.`,
		Example: `  quotasync demo
  quotasync rules validate rules.yaml
  quotasync agent --rules rules.yaml --socket /tmp/quotasync.sock
  quotasync check --socket /tmp/quotasync.sock ip=203.0.113.7`,
		Version:       readBuild().Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().String(configFlag, "", "read settings from this YAML, JSON or TOML `file`")
	root.SetFlagErrorFunc(wordFlagError)
	addLogFlags(root)
	addCommands(root)
	addCompletions(root)
	return root
}

// execute runs a command line and returns its exit status.
func execute(ctx context.Context, root *cobra.Command, args []string) int {
	eachCommand(root, func(cmd *cobra.Command) {
		if !cmd.Runnable() {
			cmd.Args, cmd.RunE = cobra.ArbitraryArgs, runGroup
		}
	})
	// Whatever cobra refuses, which it does before this hook, is wrong usage.
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, positional []string) error {
		parsed = true
		err := prepare(cmd, args, positional)
		if wantsJSON(cmd) {
			cmd.SetOut(&jsonOutput{Writer: cmd.OutOrStdout()})
		}
		return wrongUsage(err)
	}
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errReported):
		return exitFailed
	case !parsed || errors.As(err, new(usageError)) || errors.As(err, new(control.BadRequestError)):
		root.PrintErrf("quotasync: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		printFailure(cmd, args, failure{Error: err.Error(), ExitCode: exitUsage})
		return exitUsage
	default:
		root.PrintErrf("quotasync: %v\n", err)
		advice := adviceFor(err)
		if advice != "" {
			root.PrintErrln(advice)
		}
		printFailure(cmd, args, failure{err.Error(), advice, exitFailed})
		return exitFailed
	}
}

// runGroup runs for a command that only holds others. Cobra would answer a mistyped one with status 0.
func runGroup(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	cmd.SuggestionsMinimumDistance = 2
	if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
		return usageErrorf("unknown command %q; did you mean %s?", args[0], strings.Join(similar, " or "))
	}
	return usageErrorf("unknown command %q", args[0])
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

// commandName is such as "rules push".
func commandName(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), "quotasync ")
}
