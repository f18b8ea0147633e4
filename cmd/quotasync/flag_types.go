package main

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/audit"
)

// flagText returns a flag's value, which is empty for a list of nothing.
func flagText(flag *pflag.Flag) string {
	if list, isList := flag.Value.(pflag.SliceValue); isList {
		return strings.Join(list.GetSlice(), "")
	}
	return flag.Value.String()
}

// A choice is a flag that takes one of a few words, in any case.
type choice struct {
	value   string
	options []string
}

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return "string" }

func (c *choice) Set(value string) error {
	value = strings.ToLower(value)
	if !slices.Contains(c.options, value) {
		return fmt.Errorf("want one of %s", strings.Join(c.options, ", "))
	}
	c.value = value
	return nil
}

// An auditMode is the flag --audit.
type auditMode audit.Mode

func (m *auditMode) Type() string { return "mode" }

func (m *auditMode) String() string {
	if *m == "" {
		return "off"
	}
	return string(*m)
}

func (m *auditMode) Set(text string) error {
	switch mode := audit.Mode(strings.ToLower(strings.TrimSpace(text))); mode {
	case audit.Denied, audit.All:
		*m = auditMode(mode)
	case "", "off", "false": // YAML may read off as false
		*m = ""
	default:
		return errors.New("want off, denied or all")
	}
	return nil
}

// An octalMode is a flag for a file's permissions.
type octalMode fs.FileMode

func (m *octalMode) String() string { return fmt.Sprintf("%04o", uint32(*m)) }
func (m *octalMode) Type() string   { return "octal" }

func (m *octalMode) Set(text string) error {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	if err != nil || mode&0o222 == 0 {
		return errors.New("want octal permissions that let someone write, such as 0660")
	}
	*m = octalMode(mode)
	return nil
}

// A fraction is a flag that takes 0.5 or 50%.
type fraction float64

func (f *fraction) String() string { return strconv.FormatFloat(float64(*f), 'g', -1, 64) }
func (f *fraction) Type() string   { return "fraction" }

func (f *fraction) Set(text string) error {
	number, percent := strings.CutSuffix(strings.TrimSpace(text), "%")
	value, err := strconv.ParseFloat(strings.TrimSpace(number), 64)
	if percent {
		value /= 100
	}
	if inRange := value >= 0 && value <= 1; err != nil || !inRange {
		return errors.New("want a share from 0 to 1, such as 0.5, or a percentage, such as 50%")
	}
	*f = fraction(value)
	return nil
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
	span, err := rules.ParseSpan(text)
	if err != nil || span < time.Second {
		return errors.New("want a span of 1s or more, such as 90m, 24h or 30d")
	}
	*s = longSpan(span)
	return nil
}

// A moment is a flag for a time, or for so long ago.
type moment time.Time

func (m *moment) Type() string   { return "time" }
func (m *moment) String() string { return timeText(time.Time(*m)) }

func (m *moment) Set(text string) error {
	if ago, err := rules.ParseSpan(text); err == nil && ago >= time.Second {
		*m = moment(time.Now().Add(-ago))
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
