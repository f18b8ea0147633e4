package usage

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

// A Listing is a statement whose Rows are not in memory. All of it has been read from the
// ledger, so it does not change. Close it after use. It is not safe for concurrent use.
type Listing struct {
	Statement
	// ReadAt is when it was read, by Redis's clock.
	ReadAt time.Time

	daily, detail bool
	// reportedThrough is the time up to which a period could be final.
	reportedThrough time.Time
	entries         sorter
}

// A Position is a row's place. It means the same in a later listing of the same request. The zero Position is the start.
type Position struct {
	Group []byte `json:"group"`
	Row   int    `json:"row,omitempty"`
}

// Close frees the listing's temporary file.
func (l *Listing) Close() { l.entries.close() }

// Unspooled returns why the rows had to stay in memory, if they did though they are many.
func (l *Listing) Unspooled() error { return l.entries.noFile }

// An entry is a cell's shares. Its key sorts as rows do, and begins with its group: the bucket, the day if rows are daily, and the region.
type entry struct{ key, value []byte }

func (e *entry) set(bucketKey, zone, region string, day Day, daily bool, shares []share) {
	e.key = append(append(e.key[:0], bucketKey...), 0)
	if daily {
		e.key = binary.BigEndian.AppendUint32(e.key, uint32(day))
	}
	e.key = append(append(e.key, region...), 0)
	e.value = binary.AppendUvarint(e.value[:0], uint64(len(e.key)))
	e.key = append(binary.BigEndian.AppendUint32(e.key, uint32(day)), zone...)
	for _, s := range shares {
		e.value = appendField(e.value, s.Plan)
		for _, number := range [...]int64{s.StartMS, s.EndMS, int64(s.used), int64(s.refunded), int64(s.credit)} {
			e.value = binary.AppendVarint(e.value, number)
		}
	}
}

func cutShare(data []byte) (_ share, rest []byte) {
	plan, rest := cutField(data)
	var numbers [5]int64
	for i := range numbers {
		number, n := binary.Varint(rest)
		numbers[i], rest = number, rest[n:]
	}
	return share{terms{string(plan), numbers[0], numbers[1]}, amounts{bucket.Tokens(numbers[2]), bucket.Tokens(numbers[3])}, bucket.Tokens(numbers[4])}, rest
}

// A group is the cells of one row, or of several with Detail.
type group struct {
	key []byte
	// shares are in the order of their first use, and lastPlan is that of the last to be used.
	shares   []share
	lastPlan string
}

func (l *Listing) eachGroup(ctx context.Context, from []byte, visit func(*group) bool) error {
	var g group
	more := true
	err := l.entries.walk(from, func(key, value []byte) bool {
		length, n := binary.Uvarint(value)
		if !bytes.Equal(key[:length], g.key) {
			more = ctx.Err() == nil && (g.key == nil || visit(&g))
			g = group{key: append(g.key[:0], key[:length]...), shares: g.shares[:0]}
		}
		for rest := value[n:]; len(rest) > 0; {
			var s share
			s, rest = cutShare(rest)
			if !l.detail {
				s.StartMS, s.EndMS = 0, 0
			}
			if s.used > 0 || len(g.shares) == 0 { // a refund may be for an earlier plan
				g.lastPlan = s.Plan
			}
			g.shares = addShare(g.shares, s)
		}
		return more
	})
	if err != nil {
		return err
	}
	if more && g.key != nil {
		visit(&g)
	}
	return ctx.Err()
}

func (l *Listing) rowsIn(g *group) int {
	if l.detail {
		return len(g.shares)
	}
	return 1
}

func (l *Listing) sum(ctx context.Context) error {
	return l.eachGroup(ctx, nil, func(g *group) bool {
		for _, s := range g.shares {
			l.Total, l.Credit = l.Total+s.net(), l.Credit+s.credit
		}
		l.RowCount += l.rowsIn(g)
		return true
	})
}

// Each visits the rows in order, from a position on, until visit returns false. A row's position is good only meanwhile.
func (l *Listing) Each(ctx context.Context, from Position, visit func(Row, Position) bool) error {
	return l.eachGroup(ctx, from.Group, func(g *group) bool {
		for i := range l.rowsIn(g) {
			if (i >= from.Row || !bytes.Equal(g.key, from.Group)) && !visit(l.row(g, i), Position{g.key, i}) {
				return false
			}
		}
		return true
	})
}

func (l *Listing) row(g *group, i int) Row {
	bucketKey, rest, _ := bytes.Cut(g.key, []byte{0})
	_, attributes, overflow := splitKey(":" + string(bucketKey))
	row := Row{Attributes: make(map[string]string, len(attributes)), Overflow: overflow, Plan: g.lastPlan}
	for _, a := range attributes {
		row.Attributes[Unescape(a.name)] = Unescape(a.value)
	}
	if l.daily {
		row.Day, rest = Day(binary.BigEndian.Uint32(rest)).String(), rest[4:]
	}
	row.Region = string(rest[:len(rest)-1])

	shares := g.shares
	if l.detail {
		shares, row.Plan = shares[i:i+1], shares[i].Plan
	} else if slices.ContainsFunc(shares, func(s share) bool { return s.Plan != "" }) {
		for _, s := range shares {
			row.Plans = append(row.Plans, PlanUsage{s.Plan, s.used, s.refunded, s.net(), s.credit})
		}
	}
	for _, s := range shares {
		row.Admitted, row.Refunded, row.Usage, row.Credit = row.Admitted+s.used, row.Refunded+s.refunded, row.Usage+s.net(), row.Credit+s.credit
	}
	if s := shares[0]; s.EndMS != 0 {
		start, end := fromMillis(s.StartMS).In(l.Start.Location()), fromMillis(s.EndMS).In(l.Start.Location())
		row.Period = &RowPeriod{start, end, !start.Before(l.Start) && !end.After(l.End) && !end.After(l.reportedThrough)}
	}
	return row
}
