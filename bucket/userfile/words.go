package userfile

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Quote makes a user's text safe and short enough for a message.
func Quote(text string) string {
	const most = 80
	if len(text) > most {
		return strconv.Quote(text[:most]) + "..."
	}
	return strconv.Quote(text)
}

// Plural returns a count and its noun, as in "2 rules".
func Plural(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprint(count, " ", noun)
}

// Choose returns the position of the option that text names, or -1. Letter case does not matter, and a hyphen
// or a space may stand for an underscore.
func Choose(text string, options []string) int {
	return slices.Index(options, strings.ReplaceAll(strings.Join(strings.Fields(strings.ToLower(text)), "_"), "-", "_"))
}

// Suggest returns the end of a message about an unknown word: the nearest known one, or else a short list of all.
func Suggest(word string, known []string) string {
	const longestWord, longestList = 256, 20
	best, least := "", min(len(word)/3, 2)+2
	for _, candidate := range known {
		if len(word) > longestWord {
			break
		}
		if distance := EditDistance(strings.ToLower(word), strings.ToLower(candidate)); distance < least {
			best, least = candidate, distance
		}
	}
	switch {
	case best != "":
		return fmt.Sprintf(": did you mean %q?", best)
	case len(known) == 0 || len(known) > longestList:
		return ""
	}
	return ": want one of " + strings.Join(known, ", ")
}

// EditDistance counts the bytes to add, drop or change to make a into b.
func EditDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
