package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/control"
	"github.com/quotasync/quotasync/sync/hub/usage"
)

// A usageExport prints a statement, holding one row at a time.
type usageExport struct {
	*usage.Statement
	query control.UsageQuery
	// eachRow stops at visit's first error, and returns it or its own.
	eachRow func(visit func(*usage.Row) error) error
}

func rowsOf(ctx context.Context, listing *usage.Listing) func(func(*usage.Row) error) error {
	return func(visit func(*usage.Row) error) (failed error) {
		err := listing.Each(ctx, usage.Position{}, func(row usage.Row, _ usage.Position) bool {
			failed = visit(&row)
			return failed == nil
		})
		return cmp.Or(failed, err)
	}
}

func (e usageExport) print(out io.Writer, format func(*bufio.Writer) error) error {
	w := bufio.NewWriterSize(out, 64<<10)
	err := format(w)
	if err == nil {
		err = w.Flush()
	}
	if err != nil {
		return fmt.Errorf("the export broke off, so what was printed is not complete: %w", err)
	}
	return nil
}

// header names the columns that texts and figures fill.
func (e usageExport) header(withCredit bool) []string {
	header := slices.Concat(e.By, []string{"region"})
	if e.query.Detail {
		header = append(header, "plan", "period_start", "period_end", "period_final")
	}
	header = append(header, "admitted", "refunded", "usage")
	if withCredit {
		header = append(header, "credit")
	}
	return header
}

// texts appends the values that name a row's bucket, its region, and any detail.
func (e usageExport) texts(cells []string, row *usage.Row) []string {
	for _, name := range e.By {
		if row.Overflow {
			cells = append(cells, "#overflow")
		} else {
			cells = append(cells, row.Attributes[name])
		}
	}
	cells = append(cells, row.Region)
	if !e.query.Detail {
		return cells
	}
	if p := row.Period; p != nil {
		return append(cells, row.Plan, p.Start.Format(time.RFC3339), p.End.Format(time.RFC3339), strconv.FormatBool(p.Final))
	}
	return append(cells, row.Plan, "", "", "")
}

func figure(amount bucket.Tokens) string { return strconv.FormatInt(int64(amount), 10) }

func figures(cells []string, row *usage.Row, withCredit bool) []string {
	cells = append(cells, figure(row.Admitted), figure(row.Refunded), figure(row.Usage))
	if withCredit {
		cells = append(cells, figure(row.Credit))
	}
	return cells
}

// table goes through the rows twice, first to measure the columns.
func (e usageExport) table(w *bufio.Writer) error {
	var widths []int
	err := e.eachLine(func(cells []string) error {
		for i, text := range cells {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(text))
		}
		return nil
	})
	if err != nil {
		return err
	}
	err = e.eachLine(func(cells []string) error {
		last := len(cells) - 1
		for i, text := range cells[:last] {
			fmt.Fprintf(w, "%-*s", widths[i]+2, text)
		}
		_, err := fmt.Fprintln(w, cells[last])
		return err
	})
	if err == nil {
		fmt.Fprintln(w)
		printUsageCaveats(w, e.Statement)
	}
	return err
}

// eachLine visits the table's header, its rows and its total.
func (e usageExport) eachLine(visit func(cells []string) error) error {
	withCredit := e.query.Detail || e.Credit != 0
	cells := e.header(withCredit)
	if e.query.Daily {
		cells = slices.Insert(cells, 0, "day")
	}
	for i := range cells {
		cells[i] = strings.ToUpper(cells[i])
	}
	sums := []string{figure(e.Total)}
	if withCredit {
		sums = append(sums, figure(e.Credit))
	}
	total := slices.Concat([]string{"total"}, make([]string, len(cells)-1-len(sums)), sums)
	if err := visit(cells); err != nil {
		return err
	}
	err := e.eachRow(func(row *usage.Row) error {
		cells = cells[:0]
		if e.query.Daily {
			cells = append(cells, row.Day)
		}
		return visit(figures(e.texts(cells, row), row, withCredit))
	})
	if err != nil {
		return err
	}
	return visit(total)
}

// csv has columns that depend on the flags alone, as programs read it.
func (e usageExport) csv(w *bufio.Writer) error {
	defused := func(texts []string) []string {
		for i := range texts {
			texts[i] = defuseFormula(texts[i])
		}
		return texts
	}
	records, cells := csv.NewWriter(w), append([]string{"rule", "period"}, e.header(e.query.Detail)...)
	if err := records.Write(defused(cells)); err != nil {
		return err
	}
	err := e.eachRow(func(row *usage.Row) error {
		cells = e.texts(append(cells[:0], e.Rule, cmp.Or(row.Day, e.query.Period)), row)
		return records.Write(figures(defused(cells), row, e.query.Detail))
	})
	records.Flush()
	return cmp.Or(err, records.Error())
}

// json prints what printJSON would, and closes the document only after the last row.
func (e usageExport) json(w *bufio.Writer) error {
	var text bytes.Buffer
	page := control.UsagePage{Period: e.query.Period, Statement: *e.Statement}
	page.Rows = []usage.Row{}
	if err := printJSON(&text, page); err != nil {
		return err
	}
	if _, err := w.Write(bytes.TrimSuffix(text.Bytes(), []byte("]\n}\n"))); err != nil {
		return err
	}
	encoder := newJSONEncoder(&text)
	encoder.SetIndent("    ", "  ")
	before, after := "\n    ", "]\n}\n"
	err := e.eachRow(func(row *usage.Row) error {
		text.Reset()
		text.WriteString(before)
		before, after = ",\n    ", "\n  ]\n}\n"
		if err := encoder.Encode(row); err != nil {
			return err
		}
		_, err := w.Write(bytes.TrimSuffix(text.Bytes(), []byte("\n")))
		return err
	})
	if err == nil {
		_, err = w.WriteString(after)
	}
	return err
}

// defuseFormula puts an apostrophe wherever a spreadsheet could see a formula begin: at the start
// of the text, and after a semicolon or a tab, at which some locales split a line whatever its quotes.
func defuseFormula(text string) string {
	var safe strings.Builder
	atStart := true
	for _, r := range text {
		if atStart && strings.ContainsRune("=+-@＝＋－＠", r) {
			safe.WriteByte('\'')
		}
		safe.WriteRune(r)
		atStart = strings.ContainsRune(";,\t\r\n", r) || atStart && (unicode.IsSpace(r) || r == '"')
	}
	return safe.String()
}

// printUsageCaveats says how far a statement can be trusted.
func printUsageCaveats(w io.Writer, s *usage.Statement) {
	when := func(t time.Time) string { return t.Format(time.RFC3339) }
	fmt.Fprintf(w, "From %s until %s: ", when(s.Start), when(s.End))
	switch {
	case s.Final:
		fmt.Fprint(w, "final.\n")
	case !s.Over:
		fmt.Fprint(w, "not final, as the period is not over.\n")
	case len(s.Outstanding) > 0:
		fmt.Fprint(w, "not final, as agents are outstanding.\n")
	case s.Recovering:
		fmt.Fprint(w, "not final, as Redis has just lost data; try again in ten seconds.\n")
	default:
		fmt.Fprint(w, "not final, as no agent has reported to this Redis.\n")
	}
	for _, agent := range s.Outstanding {
		fmt.Fprintf(w, "Outstanding: agent %q of region %q (run %s) has reported up to %s.\n", agent.Name, agent.Region, agent.Run, when(agent.Through))
	}
	for _, loss := range s.Losses {
		if loss.From.IsZero() {
			fmt.Fprintf(w, "Redis lost data: all from before %s.", when(loss.To))
		} else {
			fmt.Fprintf(w, "Redis lost data written between %s and %s.", when(loss.From), when(loss.To))
		}
		fmt.Fprint(w, " Agents send their last two days again, from before a restart only with --state-dir; other usage may be missing.\n")
	}
	if s.RecordsSince.IsZero() {
		fmt.Fprint(w, "The ledger has no records of usage at all.\n")
	} else if s.RecordsSince.After(s.Start) {
		fmt.Fprintf(w, "The ledger's records begin at %s.\n", when(s.RecordsSince))
	}
	if s.Expired {
		fmt.Fprint(w, "Some of the period is older than the 13 months that are kept.\n")
	}
	if s.Undivided != 0 {
		fmt.Fprintf(w, "Usage of %d on the period's first or last day was counted in no period, so each day went whole to the period that it began in.\n", s.Undivided)
	}
	if s.Overlapping != 0 {
		fmt.Fprintf(w, "Usage of %d on the same days belongs to other periods, as after a change of anchor; --detail with those days shows them.\n", s.Overlapping)
	}
	if s.Overflow != 0 {
		fmt.Fprintf(w, "Usage of %d belongs to no known bucket, as the rule had no room in Redis, or an agent was at --max-keys.\n", s.Overflow)
	}
}
