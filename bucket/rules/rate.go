package rules

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// A Rate is a limit as people write it, before an algorithm is chosen.
type Rate struct {
	Unlimited bool
	// Concurrent means Count at once, with no Period.
	Concurrent bool
	Count      bucket.Tokens
	Period     bucket.Micros
	// Calendar is set if the period was given in whole days, weeks, months or years.
	Calendar bucket.Calendar
}

type timeUnit struct {
	span     bucket.Micros
	calendar bucket.Calendar
	// names starts with the spelling to print alone, then the one to print after a number.
	names []string
}

var timeUnits = []timeUnit{
	{bucket.Year, bucket.Years, []string{"year", "y", "yr", "yrs", "years"}},
	{bucket.Month, bucket.Months, []string{"month", "mo", "mon", "mos", "mth", "months"}},
	{bucket.Week, bucket.Weeks, []string{"week", "w", "wk", "wks", "weeks"}},
	{bucket.Day, bucket.Days, []string{"day", "d", "days"}},
	{bucket.Hour, bucket.NoCalendar, []string{"h", "h", "hr", "hrs", "hour", "hours"}},
	{bucket.Minute, bucket.NoCalendar, []string{"min", "m", "mins", "minute", "minutes"}},
	{bucket.Second, bucket.NoCalendar, []string{"s", "s", "sec", "secs", "second", "seconds"}},
	{bucket.Millisecond, bucket.NoCalendar, []string{"ms", "ms", "msec", "millisecond", "milliseconds"}},
}

// String returns the rate in a form that ParseAnyLimit reads.
func (r Rate) String() string {
	if r.Unlimited {
		return "unlimited"
	}
	if r.Concurrent {
		return fmt.Sprintf("%d concurrent", r.Count)
	}
	for _, unit := range timeUnits {
		switch {
		case unit.calendar != r.Calendar || r.Period%unit.span != 0:
		case r.Period == unit.span:
			return fmt.Sprintf("%d/%s", r.Count, unit.names[0])
		default:
			return fmt.Sprintf("%d/%d%s", r.Count, r.Period/unit.span, unit.names[1])
		}
	}
	return fmt.Sprintf("%d/%s", r.Count, r.Period.Duration())
}

var (
	rateForm      = regexp.MustCompile(`(?i)^(.*?) ?(r|reqs?|requests?|calls?|hits?|tokens?)?(?: ?/ ?| per | every | an? )(.*)$`)
	shortRateForm = regexp.MustCompile(`(?i)^(.*?) ?[rq]p([smhd])$`)
	countForm     = regexp.MustCompile(`^(\d+|[1-9]\d{0,2}(?:[,_' ’]\d{3})+)(\.\d+)?(e\+?\d{1,2})? ?(k|m|b|thousand|million|billion)?$`)
	spanPartForm  = regexp.MustCompile(`^(\d+(?:\.\d+)?)? ?([a-zA-Z]+) ?`)
	multipliers   = map[string]int64{"": 1, "k": 1e3, "thousand": 1e3, "m": 1e6, "million": 1e6, "b": 1e9, "billion": 1e9}
)

// ParseLimit reads a limit such as "5/s", "3/5m", "100 per min", "10k/h" or "unlimited".
func ParseLimit(text string) (Rate, error) {
	if rate, plain := parsePlainRate(text); plain && !rate.Concurrent {
		return rate, nil
	}
	rate, err := parseRate(squeeze(text))
	if err != nil {
		return Rate{}, fmt.Errorf("limit %s: %w", userfile.Quote(text), err)
	}
	return rate, nil
}

// parsePlainRate reads most of what Rate.String writes, with no regular expression. Clients' own limits come by the million.
func parsePlainRate(text string) (_ Rate, plain bool) {
	digits, unitName, periodic := strings.Cut(text, "/")
	if !periodic {
		digits = strings.TrimSuffix(text, " concurrent")
	}
	count, err := strconv.ParseUint(digits, 10, 63)
	if err != nil || count > uint64(bucket.MaxTokens) || len(digits) > 20 {
		return Rate{}, false
	}
	for _, unit := range timeUnits {
		if unit.names[0] == unitName {
			return Rate{Count: bucket.Tokens(count), Period: unit.span, Calendar: unit.calendar}, true
		}
	}
	return Rate{Concurrent: true, Count: bucket.Tokens(count)}, !periodic
}

func parseRate(text string) (rate Rate, err error) {
	if strings.EqualFold(text, "unlimited") {
		return Rate{Unlimited: true}, nil
	}
	var count, period string
	if parts := rateForm.FindStringSubmatch(text); parts != nil {
		count, period = parts[1], parts[3]
		if strings.EqualFold(parts[2], "r") { // nginx's r/m can only mean minutes
			period = strings.ToLower(period)
		}
	} else if parts := shortRateForm.FindStringSubmatch(text); parts != nil {
		count, period = parts[1], strings.ToLower(parts[2])
	} else {
		return rate, errors.New("want a count and a period, such as 100/s, 3/5m or 1000/day, or unlimited")
	}
	if rate.Count, err = ParseCount(count); err != nil {
		return rate, err
	}
	if rate.Period, rate.Calendar, err = parseSpan(period); err == nil && rate.Period < bucket.MinPeriod {
		err = errors.New("the period must be at least 1ms")
	}
	return rate, err
}

// squeeze trims text, and makes each run of spaces of any kind a single one.
func squeeze(text string) string { return strings.Join(strings.Fields(text), " ") }

// ParseCount reads a whole number such as 1000, 1,000 or 1.5k.
func ParseCount(text string) (bucket.Tokens, error) {
	parts := countForm.FindStringSubmatch(strings.ToLower(squeeze(text)))
	if parts == nil || len(text) > 40 {
		return 0, fmt.Errorf("%s is not a whole number of 0 or more, such as 1000, 1,000 or 10k", userfile.Quote(text))
	}
	whole, fraction, exponent, suffix := parts[1], parts[2], parts[3], parts[4]
	if len(fraction) == len(".000") && exponent+suffix == "" && whole != "0" {
		return 0, fmt.Errorf("%s is ambiguous, as the dot may mark thousands or a fraction: write the number without it", userfile.Quote(text))
	}
	digits := strings.Map(func(r rune) rune {
		if r < '0' || r > '9' {
			return -1
		}
		return r
	}, whole)
	count, exact := scale(digits+fraction+exponent, multipliers[suffix], int64(bucket.MaxTokens))
	switch {
	case count > int64(bucket.MaxTokens):
		return 0, fmt.Errorf("%s is more than the most allowed, %d", userfile.Quote(text), bucket.MaxTokens)
	case !exact:
		return 0, fmt.Errorf("%s is not a whole number (for a slow rate use a longer period, as in 1/2s)", userfile.Quote(text))
	}
	return bucket.Tokens(count), nil
}

// scale returns decimal times factor, or most+1 if that is larger, and whether it is whole.
func scale(decimal string, factor, most int64) (product int64, exact bool) {
	number, ok := new(big.Rat).SetString(decimal)
	if !ok {
		return 0, false
	}
	if number.Mul(number, big.NewRat(factor, 1)).Cmp(big.NewRat(most, 1)) > 0 {
		return most + 1, true
	}
	if !number.IsInt() {
		return 0, false
	}
	return number.Num().Int64(), true
}

// ParseSpan reads a span of time above zero, such as "30m" or "7d".
func ParseSpan(text string) (time.Duration, error) {
	span, _, err := parseSpan(text)
	if err == nil && span == 0 {
		err = fmt.Errorf("%s is no time at all", userfile.Quote(text))
	}
	return span.Duration(), err
}

// parseSpan reads a span of time such as "min", "5 minutes", "1.5s" or "1h30m".
func parseSpan(text string) (span bucket.Micros, calendar bucket.Calendar, err error) {
	for rest, first := squeeze(text), true; first || rest != ""; first = false {
		parts := spanPartForm.FindStringSubmatch(rest)
		if parts == nil || !first && parts[1] == "" {
			return 0, 0, fmt.Errorf("%s is not a span of time, such as 500ms, 10s, 5m or day", userfile.Quote(text))
		}
		rest = rest[len(parts[0]):]
		unit, err := findUnit(parts[2])
		if err != nil {
			return 0, 0, err
		}
		number := parts[1]
		if number == "" {
			number = "1"
		}
		millis, exact := scale(number, unit.span.Millis(), bucket.MaxPeriod.Millis())
		if !exact {
			return 0, 0, fmt.Errorf("%s is not a whole number of milliseconds", userfile.Quote(text))
		}
		span += bucket.Micros(millis) * bucket.Millisecond
		if span > bucket.MaxPeriod {
			return 0, 0, fmt.Errorf("%s is longer than 10 years", userfile.Quote(text))
		}
		if first && rest == "" && span%unit.span == 0 {
			calendar = unit.calendar
		}
	}
	return span, calendar, nil
}

func findUnit(name string) (timeUnit, error) {
	if name == "M" {
		return timeUnit{}, errors.New(`"M" may mean minutes or months: write min or month`)
	}
	for _, unit := range timeUnits {
		if slices.Contains(unit.names, strings.ToLower(name)) {
			return unit, nil
		}
	}
	return timeUnit{}, fmt.Errorf("unknown unit %s%s", userfile.Quote(name),
		userfile.Suggest(name, []string{"ms", "second", "minute", "hour", "day", "week", "month", "year"}))
}
