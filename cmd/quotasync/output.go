package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// addJSONFlag gives a command that prints data its --json flag.
func addJSONFlag(cmd *cobra.Command) { cmd.Flags().Bool("json", false, "print JSON") }

func wantsJSON(cmd *cobra.Command) bool {
	asJSON, _ := cmd.Flags().GetBool("json") // false for a command without the flag
	return asJSON
}

// show prints data as JSON if --json asks for that, and otherwise what text writes. It reports a failed write, so text need not.
func show[T any](cmd *cobra.Command, data T, text func(w io.Writer)) error {
	if wantsJSON(cmd) {
		return printJSON(cmd.OutOrStdout(), data)
	}
	w := bufio.NewWriter(cmd.OutOrStdout())
	text(w)
	return w.Flush()
}

// showLine is show for a text of one line.
func showLine[T any](cmd *cobra.Command, data T, text string) error {
	return show(cmd, data, func(w io.Writer) { fmt.Fprintln(w, text) })
}

// showTable is show with the cells that end in tabs lined up.
func showTable[T any](cmd *cobra.Command, data T, text func(w io.Writer)) error {
	return show(cmd, data, func(w io.Writer) {
		table := newTable(w)
		text(table)
		table.Flush()
	})
}

func warn(cmd *cobra.Command, warnings ...string) {
	for _, warning := range warnings {
		cmd.PrintErrln("warning:", warning)
	}
}

// newJSONEncoder writes one value a line, and leaves <, > and & as they are.
func newJSONEncoder(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	return encoder
}

func printJSON[T any](w io.Writer, data T) error {
	encoder := newJSONEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(data)
}

// newTable lines up cells that end in tabs, once it is flushed.
func newTable(w io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(w, 0, 0, 2, ' ', 0) }

// oneWord quotes text that could pass for more than one field, or that a terminal would act on.
func oneWord(text string) string {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) || strings.ContainsRune(` "=`, r) }) {
		return strconv.Quote(text)
	}
	return text
}

// terminalText quotes a text that a terminal would act on, or could not show.
func terminalText(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// terminalOf returns nil unless out is a terminal that can be redrawn.
func terminalOf(out io.Writer) *os.File {
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return file
	}
	return nil
}

// timeText returns a time in RFC 3339, or "" for zero.
func timeText(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func millis(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }
