package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/sync/audit"
)

// A trailLink holds the flags by which a command finds the audit trail.
type trailLink struct {
	timedLink
	domain *string
}

func addTrailLinkFlags(cmd *cobra.Command) trailLink {
	return trailLink{addTimedLinkFlags(cmd), cmd.Flags().String("domain", "", "JetStream `domain` that has the stream, if --nats is a leaf node")}
}

func (l trailLink) open() (*audit.Trail, error) {
	prefix, err := l.check()
	if err != nil {
		return nil, err
	}
	if *l.timeout <= 0 {
		return nil, usageErrorf("--timeout is %v, want more than 0s", *l.timeout)
	}
	return audit.Dial(audit.Place{NATS: l.endpoint, Prefix: prefix, Domain: *l.domain, Timeout: *l.timeout})
}

// A byteSize is a flag such as 32MiB or 10GB. Zero means that it was not given.
type byteSize int64

var (
	sizeForm  = regexp.MustCompile(`^(?i)([\d.]+) ?(?:([kmgt])(i?))?b?$`)
	sizeUnits = []string{"B", "KiB", "MiB", "GiB", "TiB"}
)

func (s *byteSize) Type() string { return "size" }

func (s *byteSize) String() string {
	size, unit := float64(*s), 0
	if *s == 0 {
		return "0"
	}
	for ; size >= 1024 && unit < len(sizeUnits)-1; unit++ {
		size /= 1024
	}
	return fmt.Sprintf("%.4g%s", size, sizeUnits[unit])
}

func (s *byteSize) Set(text string) error {
	wrong := errors.New("want a size from 1MiB to 1000TiB, such as 64MiB or 10GB")
	parts := sizeForm.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return wrong
	}
	size, err := strconv.ParseFloat(parts[1], 64)
	step := 1000.0
	if parts[3] != "" {
		step = 1024
	}
	for range strings.Index(" kmgt", strings.ToLower(parts[2])) {
		size *= step
	}
	if err != nil || size < 1e6 || size > 1000<<40 {
		return wrong
	}
	*s = byteSize(size)
	return nil
}

const day = 24 * time.Hour

// A longSpan is a flag for a duration that may also be in days. Zero means that it was not given.
type longSpan time.Duration

func (s *longSpan) Type() string { return "span" }

func (s *longSpan) String() string {
	switch span := time.Duration(*s); {
	case span == 0:
		return "0"
	case span%day == 0:
		return fmt.Sprintf("%dd", span/day)
	default:
		return span.String()
	}
}

func (s *longSpan) Set(text string) error {
	span, err := time.ParseDuration(text)
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		var days uint64
		days, err = strconv.ParseUint(number, 10, 16)
		span = time.Duration(days) * day
	}
	if err != nil || span < time.Second {
		return errors.New("want a span of 1s or more, such as 90m, 24h or 30d")
	}
	*s = longSpan(span)
	return nil
}

// A moment is a flag for a time, or for so long ago.
type moment time.Time

func (m *moment) Type() string { return "time" }

func (m *moment) String() string {
	if time.Time(*m).IsZero() {
		return ""
	}
	return time.Time(*m).Format(time.RFC3339)
}

func (m *moment) Set(text string) error {
	if ago := new(longSpan); ago.Set(text) == nil {
		*m = moment(time.Now().Add(-time.Duration(*ago)))
		return nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			*m = moment(at)
			return nil
		}
	}
	return errors.New("want how long ago, such as 90m, 24h or 7d, or a time in UTC, such as 2026-11-05 or 2026-11-05T14:30")
}
