package usage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
)

// A reader builds a listing.
type reader struct {
	*Listing
	ledger  source
	request Request
	// A worker is given selection and regions, so that it can leave out other cells.
	selection selection
	regions   []string
	// rule is spelt as in keys, and has usage on days, which are in order.
	rule string
	days []Day
	// chosen is nil unless a client's period is wanted.
	chosen *chosenPeriod
	zones  map[string]bool
	// overflows has each overflow cell's usage, since a scan may return a cell twice.
	overflows map[string]bucket.Tokens
}

// Read returns a statement from the ledger, with all its rows in memory.
func Read(ctx context.Context, ask bus.Ask, request Request) (*Statement, error) {
	l, err := Open(ctx, ask, request)
	if err != nil {
		return nil, err
	}
	defer l.Close()
	return &l.Statement, l.Each(ctx, Position{}, func(row Row, _ Position) bool {
		l.Rows = append(l.Rows, row)
		return true
	})
}

// Open reads a statement from the ledger, in memory that hardly grows with its rows.
func Open(ctx context.Context, ask bus.Ask, request Request) (*Listing, error) {
	r := reader{ledger: remote(ask), request: request, selection: selection{}, zones: map[string]bool{}, overflows: map[string]bucket.Tokens{}}
	r.Listing = &Listing{daily: request.Daily, detail: request.Detail, entries: sorter{limit: sortBytes}}
	r.Statement = Statement{Rule: request.Rule, Outstanding: []Outstanding{}, Losses: []Loss{}, By: []string{}, Rows: []Row{}}
	r.rule = escape(request.Rule)
	for name, value := range request.Attributes {
		var aliases []string
		if request.Lowered != nil {
			aliases = append(aliases, request.Lowered(name, value))
		}
		r.selection.add(name, value, aliases...)
	}
	if err := r.read(ctx); err != nil {
		r.Close()
		return nil, err
	}
	return r.Listing, nil
}

func (r *reader) read(ctx context.Context) error {
	// The standings come first, so that whatever they vouch for is among the totals.
	history, err := r.ledger.marks(ctx)
	if err != nil {
		return err
	}
	runs, err := r.ledger.runs(ctx)
	if err != nil {
		return err
	}
	for _, run := range runs {
		if !slices.Contains(r.regions, run.Region) {
			r.regions = append(r.regions, run.Region)
		}
	}
	r.ReadAt = fromMillis(history.NowMS)
	if err := r.listDays(ctx); err != nil {
		return err
	}
	if r.request.Client != nil {
		err = r.readClientPeriod(ctx, r.request.Client)
	} else if err = r.readDays(ctx, r.request.Period, r.add); err == nil {
		err = r.setBounds(ctx)
	}
	if err != nil {
		return err
	}
	after, err := r.ledger.marks(ctx) // Redis may have lost data since the standings were read
	if err != nil {
		return err
	}
	history.SinceMS, history.Losses = min(history.SinceMS, after.SinceMS), after.Losses
	r.judge(history, runs)
	for _, usage := range r.overflows {
		r.Overflow += usage
	}
	if err := r.entries.finish(); err != nil {
		return err
	}
	return r.sum(ctx)
}

func (r *reader) listDays(ctx context.Context) error {
	pages, err := r.ledger.pages(ctx)
	rules := map[string]bool{}
	for p := range pages {
		rules[Unescape(p.Rule)] = true
		if p.Rule == r.rule {
			r.days = append(r.days, p.Day)
		}
	}
	slices.Sort(r.days)
	r.Rules = slices.Sorted(maps.Keys(rules))
	return err
}

func (r *reader) readClientPeriod(ctx context.Context, c *ClientPeriod) (err error) {
	if r.chosen, err = r.choosePeriod(ctx, c, cmp.Or(c.Now, r.ReadAt).UnixMilli()); err != nil {
		return err
	}
	days := r.chosen.days
	r.request.Period, r.Start, r.End = days, fromMillis(r.chosen.startMS).In(c.Zone), fromMillis(r.chosen.endMS).In(c.Zone)
	return r.readDays(ctx, Period{days.First - 1, days.Last + 1}, r.add) // the rule may have had another zone
}

// readDays visits, day by day, pieces that have all the selected cells. They may have others, and repeats.
func (r *reader) readDays(ctx context.Context, period Period, visit func(*piece) error) error {
	days := slices.DeleteFunc(slices.Clone(r.days), func(day Day) bool { return day < period.First || day > period.Last })
	for cursor := uint64(0); len(days) > 0; {
		q := query{Kind: "cells", Page: page{r.rule, days[0]}, Cursor: cursor}
		if len(r.selection) > 0 {
			q.Select, q.Regions, q.Later = r.selection, r.regions, days[1:]
		}
		answer, err := r.ledger(ctx, &q)
		if err != nil {
			return err
		}
		for _, found := range append([]piece{answer}, answer.Following...) {
			if len(days) == 0 || found.Page == nil || found.Page.Day != days[0] {
				return fmt.Errorf("the ledger answered about another day than %s", q.Page.Day)
			}
			if err := visit(&found); err != nil {
				return err
			}
			cursor = found.Cursor
			if cursor == 0 {
				days = days[1:]
			}
		}
	}
	return nil
}

// eachCell visits a piece's cells, with the tally's key from its zone on. The shares are good only meanwhile.
func (r *reader) eachCell(found *piece, visit func(key, region string, selected bool, shares []share) error) (err error) {
	closed := setOf(found.Closed)
	var shares []share
	for field, c := range found.Cells {
		if shares, err = readShares(shares, c, found.Parts[field], closed); err != nil {
			return fmt.Errorf("the usage of %.80q on %s: %w", field, found.Page.Day, err)
		}
		key, region, _ := strings.Cut(field, " ")
		if err := visit(key, region, r.selection.selects(key), shares); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) add(found *piece) error {
	day := found.Page.Day
	within := day >= r.request.Period.First && day <= r.request.Period.Last
	if within {
		r.noteForms(found)
	}
	var e entry
	return r.eachCell(found, func(key, region string, selected bool, shares []share) error {
		if within && strings.HasSuffix(key, overflowSuffix) {
			var sum amounts
			for _, s := range shares {
				sum = sum.plus(s.amounts)
			}
			r.overflows[fmt.Sprint(day, " ", key, " ", region)] = sum.net()
		}
		if selected && r.chosen != nil {
			shares = r.chosen.keep(day, shares, &r.Statement)
		}
		if !selected || len(shares) == 0 {
			return nil
		}
		zone, bucketKey, _ := strings.Cut(key, ":")
		e.set(bucketKey, zone, region, day, r.daily, shares)
		return r.entries.add(e.key, e.value)
	})
}

// noteForms learns the zones and attributes of all the rule's buckets, whichever are selected.
func (r *reader) noteForms(found *piece) {
	forms := setOf(found.Forms)
	for field := range found.Cells {
		forms[formOf(field)] = true
	}
	for _, form := range slices.Sorted(maps.Keys(forms)) {
		zone, names, _ := splitForm(form)
		r.zones[Unescape(zone)] = true
		for _, name := range names {
			name = Unescape(name)
			if !slices.Contains(r.By, name) {
				r.By = append(r.By, name)
			}
		}
	}
}

// nearestPage returns the rule's last day before the period, or else its first after.
func (r *reader) nearestPage() *page {
	before, _ := slices.BinarySearch(r.days, r.request.Period.First)
	if before > 0 {
		return &page{r.rule, r.days[before-1]}
	}
	if after, _ := slices.BinarySearch(r.days, r.request.Period.Last+1); after < len(r.days) {
		return &page{r.rule, r.days[after]}
	}
	return nil
}
