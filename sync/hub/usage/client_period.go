package usage

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

// A Moment picks one of a client's periods. The zero Moment picks the current one.
type Moment struct {
	previous bool
	// at, unless zero, is a time in the period or, if dated, a date that ends in it.
	at    time.Time
	dated bool
}

// IsMoment reports whether text is meant for [ParseMoment] rather than for [ParsePeriod].
func IsMoment(text string) bool {
	return text == "current" || text == "previous" || strings.HasPrefix(text, "at:")
}

// ParseMoment reads "current", "previous", or "at:" and then a date or an RFC 3339 time.
func ParseMoment(text string) (Moment, error) {
	if text == "current" || text == "previous" {
		return Moment{previous: text == "previous"}, nil
	}
	when, named := strings.CutPrefix(text, "at:")
	at, err := time.Parse("2006-1-2", when)
	dated := err == nil
	if !dated {
		at, err = time.Parse(time.RFC3339, strings.ReplaceAll(when, " ", "+")) // as a URL's query makes of an offset
	}
	if !named || err != nil || at.Year() <= 1970 || at.Year() >= 9000 {
		return Moment{}, fmt.Errorf("period %q: after at:, want a date (2026-11-05) or a time (2026-11-05T12:00:00Z), since 1971", text)
	}
	return Moment{at: at, dated: dated}, nil
}

// A ClientPeriod asks for one period of the client that a request's attributes name.
type ClientPeriod struct {
	Moment
	// Cycle and Zone give the client's periods as they are now. Usage stays in the period that it was counted in.
	Cycle bucket.Cycle
	Zone  *time.Location
	// Now says which period is the current one. Zero means now by Redis's clock.
	Now time.Time
}

// A span is a client's period.
type span struct{ startMS, endMS int64 }

func (s span) holds(ms int64) bool { return s.startMS <= ms && ms < s.endMS }

func (t terms) span() span { return span{t.StartMS, t.EndMS} }

func (c *ClientPeriod) spanAt(ms int64) span {
	start, end := c.Cycle.Window(bucket.Micros(ms)*bucket.Millisecond, c.Zone)
	return span{int64(start / bucket.Millisecond), int64(end / bucket.Millisecond)}
}

func (c *ClientPeriod) dayAt(ms int64) Day { return dayOf(fromMillis(ms).In(c.Zone)) }

// A chosenPeriod is the one that a statement is about.
type chosenPeriod struct {
	span
	zone *time.Location
	days Period
	// undividedUntil is the last day whose usage it takes if that was counted in no period.
	undividedUntil Day
}

// choosePeriod prefers the periods that the client has usage in to those that its present anchor would have given.
func (r *reader) choosePeriod(ctx context.Context, c *ClientPeriod, nowMS int64) (*chosenPeriod, error) {
	current := c.spanAt(nowMS)
	chosen, atMS := current, current.startMS-1
	var used map[span]Period
	if c.Moment != (Moment{}) {
		if c.dated {
			atMS = (dayOf(c.at) + 1).start(c.Zone).UnixMilli() - 1
		} else if !c.previous {
			atMS = c.at.UnixMilli()
		}
		reach, day := Day(max(c.Cycle.Period, bucket.Month)/bucket.Day)+3, c.dayAt(atMS)
		var err error
		if used, err = r.periodsUsed(ctx, Period{day - reach, day + reach}); err != nil {
			return nil, err
		}
		chosen = c.spanAt(atMS)
		if c.previous {
			chosen = bestSpan(used, chosen, func(s span, days Period) (int64, bool) {
				return 2*int64(days.Last) + oneIf(s.endMS == current.startMS), s != current && s.endMS >= current.startMS && s.startMS <= nowMS
			})
		} else if !current.holds(atMS) || atMS < nowMS {
			if _, stored := used[current]; !stored { // a period that has no usage yet is no less real
				used[current] = Period{c.dayAt(nowMS), c.dayAt(nowMS)}
			}
			chosen = bestSpan(used, chosen, func(s span, days Period) (int64, bool) {
				return 2*oneIf(days.First <= day && day <= days.Last) + oneIf(s == current), s.holds(atMS)
			})
		}
	}
	p := &chosenPeriod{span: chosen, zone: c.Zone, days: Period{c.dayAt(chosen.startMS), c.dayAt(chosen.endMS - 1)}}
	p.undividedUntil = p.days.Last
	if c.spanAt(chosen.startMS) != chosen {
		p.undividedUntil = used[chosen].First // later days are for the periods that replaced it
	}
	return p, nil
}

func oneIf(holds bool) int64 {
	if holds {
		return 1
	}
	return 0
}

// bestSpan returns the fit period that ranks highest, and then starts last, or else a fallback.
func bestSpan(used map[span]Period, best span, rank func(span, Period) (_ int64, fit bool)) span {
	highest := int64(-1)
	for s, days := range used {
		if score, fit := rank(s, days); fit && cmp.Or(cmp.Compare(score, highest), cmp.Compare(s.startMS, best.startMS), cmp.Compare(s.endMS, best.endMS)) > 0 {
			best, highest = s, score
		}
	}
	return best
}

// periodsUsed returns the periods that the selected buckets have usage in on some days, each with the first and last such day.
func (r *reader) periodsUsed(ctx context.Context, days Period) (map[span]Period, error) {
	used := map[span]Period{}
	return used, r.readDays(ctx, days, func(found *piece) error {
		return r.eachCell(found, func(_, _ string, selected bool, shares []share) error {
			for _, s := range shares {
				if seen, known := used[s.span()]; selected && s.EndMS != 0 {
					if !known {
						seen.First = found.Page.Day
					}
					used[s.span()] = Period{seen.First, found.Page.Day}
				}
			}
			return nil
		})
	})
}

// keep returns those of a day's shares that belong to the period, and tells the statement of any that are in doubt.
func (p *chosenPeriod) keep(day Day, shares []share, doubts *Statement) []share {
	kept := shares[:0]
	for _, s := range shares {
		switch {
		case s.span() == p.span:
			kept = append(kept, s)
		case s.EndMS != 0:
			if s.StartMS < p.endMS && p.startMS < s.EndMS && day >= p.days.First && day <= p.days.Last {
				doubts.Overlapping += s.net()
			}
		default:
			first, last := p.holds(day.start(p.zone).UnixMilli()), p.holds((day+1).start(p.zone).UnixMilli()-1)
			if first != last {
				doubts.Undivided += s.net()
			}
			if first && day <= p.undividedUntil {
				kept = append(kept, s)
			}
		}
	}
	return kept
}
