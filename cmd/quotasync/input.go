package main

import (
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// parseAttributes reads arguments of the form ATTRIBUTE=VALUE.
func parseAttributes(args []string) (map[string]string, error) {
	attributes := make(map[string]string, len(args))
	for _, arg := range args {
		name, value, ok := strings.Cut(arg, "=")
		if !ok || name == "" {
			return nil, usageErrorf("%q: want ATTRIBUTE=VALUE, such as ip=203.0.113.7", arg)
		}
		// JSON would replace the odd bytes, and so name another bucket.
		if !utf8.ValidString(arg) {
			return nil, usageErrorf("%q is not valid UTF-8", arg)
		}
		if _, repeated := attributes[name]; repeated {
			return nil, usageErrorf("attribute %q is given twice", name)
		}
		attributes[name] = value
	}
	return attributes, nil
}

// readInput returns a file, or for "-" standard input.
func readInput(cmd *cobra.Command, name string, most int64) ([]byte, error) {
	if name == "-" {
		return userfile.ReadFrom(cmd.InOrStdin(), name, most)
	}
	return userfile.Read(name, most)
}

// splitList splits at commas, and drops spaces and empty items.
func splitList(text string) []string {
	var items []string
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items
}

// wantArgs takes from least to most arguments.
func wantArgs(least, most int, what string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("want %s, got %d arguments", what, len(args))
		}
		return nil
	}
}
