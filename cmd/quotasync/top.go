package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/quotasync/quotasync/region/observe/overview"
)

func newTopCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the busiest rules and the most denied buckets, in all regions",
		Long: `Show each region's traffic and share, each rule's rates, and the buckets that were
most denied and busiest in the last minute. It asks one agent, which covers the whole
fleet while the ledger is reachable, and itself otherwise.

On a terminal it redraws each second, until Ctrl-C. Otherwise it prints once.`,
		Example: `  quotasync top
  quotasync top --rule per-ip                 # the regions' shares of one rule
  quotasync top --once --rows 20
  quotasync top --json | jq '.most_denied[0]'`,
		Args: cobra.NoArgs,
	}
	port := addAdminPortFlags(cmd)
	addJSONFlag(cmd)
	rule := cmd.Flags().String("rule", "", "show the regions' traffic under the rule with this `name` (default: all requests)")
	rows := cmd.Flags().Int("rows", 10, "how many rules, and buckets of each kind, to list")
	once := cmd.Flags().Bool("once", false, "print once, even on a terminal")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *rows < 1 {
			return usageErrorf("--rows is %d, want at least 1", *rows)
		}
		view, err := port.view(cmd.Context(), *rule)
		if err != nil {
			return err
		}
		if err := checkRuleInView(view); err != nil {
			return err
		}
		if screen := terminalOf(cmd.OutOrStdout()); screen != nil && !*once && !wantsJSON(cmd) {
			return watchTop(cmd.Context(), screen, port, view, *rows)
		}
		return show(cmd, view, func(w io.Writer) { fmt.Fprint(w, topText(view, *rows)) })
	}
	return cmd
}

func checkRuleInView(view *overview.View) error {
	var names []string
	for _, rule := range view.Rules {
		names = append(names, rule.Name)
		if rule.Name == view.Rule {
			return nil
		}
	}
	if view.Rule == "" || view.MoreRules > 0 {
		return nil
	}
	return fmt.Errorf("there is no rule %q: the rules are %q", view.Rule, names)
}

// watchTop outlasts a restart of the agent, and leaves its last frame on the screen.
func watchTop(ctx context.Context, screen *os.File, port *adminPort, view *overview.View, rows int) error {
	const clearScreen, home, clearLine, clearBelow = "\x1b[2J", "\x1b[H", "\x1b[K", "\x1b[J"
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for start, warning := clearScreen, ""; ; start = "" {
		columns, height, err := term.GetSize(int(screen.Fd()))
		if err != nil || columns == 0 || height == 0 {
			columns, height = 80, 24
		}
		lines := fitScreen(func(rows int) string { return warning + topText(view, rows) }, rows, columns, height)
		if _, err := screen.WriteString(start + home + strings.Join(lines, clearLine+"\n") + clearLine + "\n" + clearBelow); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		next, err := port.view(ctx, view.Rule)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			warning = fmt.Sprintf("!! These figures are old: %s\n", terminalText(err.Error()))
		default:
			view, warning = next, ""
		}
	}
}

// fitScreen returns the lines of the text with as many rows as fit, and leaves a line for the cursor.
// A problem's line is wrapped, and any other is cut.
func fitScreen(text func(rows int) string, rows, columns, height int) (lines []string) {
	for ; rows > 0 && (lines == nil || len(lines) >= height); rows-- {
		lines = lines[:0]
		for line := range strings.SplitSeq(strings.TrimSuffix(text(rows), "\n"), "\n") {
			if shown, _ := cutToWidth(line, columns-1); shown == "" || line[0] != '!' {
				lines = append(lines, shown)
			} else {
				lines = append(lines, wrap(line, columns-1)...)
			}
		}
	}
	return lines[:min(len(lines), height-1)]
}

// wrap breaks a line at spaces where it can. With no room for a character, it leaves the rest whole.
func wrap(line string, columns int) (lines []string) {
	shown, rest := cutToWidth(line, columns)
	for shown != "" && rest != "" {
		if space := strings.LastIndexByte(shown, ' '); space > 0 {
			shown, rest = shown[:space], shown[space+1:]+rest
		}
		lines = append(lines, shown)
		shown, rest = cutToWidth(rest, columns)
	}
	return append(lines, shown+rest)
}

func cutToWidth(line string, columns int) (shown, rest string) {
	for i, r := range line {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns--
		}
		columns--
		if columns < 0 {
			return line[:i], line[i:]
		}
	}
	return line, ""
}
