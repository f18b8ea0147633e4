package planlist

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/bucket/userfile"
	"github.com/quotasync/quotasync/sync/hub/catalog"
)

const anchorColumn, versionColumn = "anchor", "version"

// ClientOptions say how to understand a list of clients.
type ClientOptions struct {
	// Attribute and Known are as in [Options].
	Attribute string
	Known     []string
	// Rules are the names that columns of limits may have.
	Rules []string
	// Check checks a row, and puts it in the form that is stored. It gets the client as the file has it.
	Check func(list *ClientList, row *Row) error
}

// A ClientList is a file's rows, each client once.
type ClientList struct {
	Name, Attribute string
	// HasPlans and HasAnchors say whether it has those columns. Rules name its columns of limits.
	HasPlans, HasAnchors bool
	Rules                []string
	Rows                 []Row
	Warnings             []string
}

// A Row has zero values for empty cells.
type Row struct {
	rules.Client
	Line    int
	Plan    string
	Anchor  time.Time
	Version *int64
	// Limits are in the order of the list's Rules.
	Limits []string
}

func (r *Row) sameAs(other *Row) bool {
	sameVersion := r.Version == other.Version || r.Version != nil && other.Version != nil && *r.Version == *other.Version
	return sameVersion && r.Plan == other.Plan && r.Anchor.Equal(other.Anchor) && slices.Equal(r.Limits, other.Limits)
}

// ReadClients returns all of a file's rows, or its faults, one a line, as "name:line: cause".
func ReadClients(name string, data []byte, options ClientOptions) (*ClientList, error) {
	isData := func(title string) bool { return options.fieldOf(title) != "" || options.ruleOf(title) != "" }
	t, err := openTable(name, data, isData, "org,plan,anchor")
	if err != nil {
		return nil, err
	}
	r := clientReader{table: t, options: options, list: &ClientList{Name: name}, seen: map[rules.Digest]int32{}}
	if err := r.pickColumns(); err != nil {
		return nil, fmt.Errorf("%s:%d: %w", name, t.line, err)
	}
	if err := t.read(catalog.MaxProfiles, "clients", func() int { return len(r.list.Rows) }, r.row); err != nil {
		return nil, err
	}
	r.list.Warnings = append(r.list.Warnings, t.warnings(name, t.attribute)...)
	return r.list, nil
}

func (o *ClientOptions) fieldOf(title string) string {
	if field := bare(title); field == planColumn || field == anchorColumn || field == versionColumn {
		return field
	}
	return ""
}

// ruleOf takes a rule's name in any spelling, alone or with the word "limit".
func (o *ClientOptions) ruleOf(title string) string {
	if slices.Contains(o.Rules, title) {
		return title
	}
	plain := bare(title)
	for _, spelling := range []string{plain, strings.TrimSuffix(plain, "limit"), strings.TrimPrefix(plain, "limits"), strings.TrimPrefix(plain, "limit")} {
		fitting := slices.DeleteFunc(slices.Clone(o.Rules), func(rule string) bool { return bare(rule) != spelling })
		if len(fitting) == 1 && spelling != "" {
			return fitting[0]
		}
	}
	return ""
}

type clientReader struct {
	*table
	options ClientOptions
	list    *ClientList
	// fields has the positions of plan, anchor and version, and limits those of the list's Rules.
	fields map[string]int
	limits []int
	seen   map[rules.Digest]int32
}

func (r *clientReader) pickColumns() error {
	r.fields = map[string]int{}
	// A rule is often named after its attribute. The first column of that name holds the clients.
	attributes := append([]string{r.options.Attribute}, r.options.Known...)
	named := slices.IndexFunc(r.titles, func(title string) bool {
		return title != "" && slices.ContainsFunc(attributes, func(name string) bool { return bare(name) == bare(title) })
	})
	for i, title := range r.titles {
		field, rule := r.options.fieldOf(title), r.options.ruleOf(title)
		_, repeated := r.fields[field]
		switch {
		case repeated, field == "" && slices.Contains(r.list.Rules, rule):
			return fmt.Errorf("two columns are named %.40q: remove one", title)
		case field != "":
			r.fields[field] = i
		case rule != "" && i != named:
			r.list.Rules, r.limits = append(r.list.Rules, rule), append(r.limits, i)
		}
	}
	r.data = slices.AppendSeq(slices.Clone(r.limits), maps.Values(r.fields))
	if err := r.pickKey(r.options.Attribute, r.options.Known); err != nil {
		return err
	}
	_, r.list.HasPlans = r.fields[planColumn]
	_, r.list.HasAnchors = r.fields[anchorColumn]
	r.list.Attribute = r.attribute
	for i, title := range r.titles {
		if title != "" && i != r.key && !slices.Contains(r.data, i) {
			hint := userfile.Suggest(strings.ToLower(title), append([]string{planColumn, anchorColumn, versionColumn}, r.options.Rules...))
			r.list.Warnings = append(r.list.Warnings, fmt.Sprintf("%s:%d: the column %.40q is left out, as it is not plan, anchor, version or a rule%s", r.name, r.line, title, hint))
		}
	}
	if len(r.data) == 0 {
		return errors.New("no column is named plan, anchor, version or after a rule")
	}
	return nil
}

func (r *clientReader) row(cell func(int) string, line int) (err error) {
	field := func(name string) string {
		if column, has := r.fields[name]; has {
			return cell(column)
		}
		return ""
	}
	row := Row{Client: rules.Client{Attribute: r.attribute, Value: cell(r.key)}, Line: line, Plan: field(planColumn), Limits: make([]string, len(r.limits))}
	for i, column := range r.limits {
		row.Limits[i] = cell(column)
	}
	if text := field(anchorColumn); text != "" {
		if row.Anchor, err = ParseTime(text); err != nil {
			return fmt.Errorf("anchor: %w", err)
		}
	}
	if text := field(versionColumn); text != "" {
		version, err := strconv.ParseInt(text, 10, 64)
		row.Version = &version
		if err != nil || version < 0 {
			return fmt.Errorf("version is %.40q, want a whole number of 0 or more, in plain digits", text)
		}
	}
	if row.Plan == "" && (strings.EqualFold(row.Value, "total") || strings.EqualFold(row.Value, "grand total")) {
		r.list.Warnings = append(r.list.Warnings, fmt.Sprintf("%s:%d: the row looks like a spreadsheet's total, and is taken as a client", r.name, line))
	}
	if err := r.options.Check(r.list, &row); err != nil {
		return err
	}
	digest := row.Digest()
	if first, repeated := r.seen[digest]; !repeated {
		r.seen[digest] = int32(len(r.list.Rows))
		r.list.Rows = append(r.list.Rows, row)
	} else if earlier := &r.list.Rows[first]; !row.sameAs(earlier) {
		return fmt.Errorf("%s is also on line %d, with other values", row.Client, earlier.Line)
	}
	return nil
}

// timeLayouts leave no doubt about the day and the month.
var timeLayouts = func() (layouts []string) {
	dates := []string{"2006-1-2", "2006/1/2", "2 Jan 2006", "2 January 2006", "2-Jan-2006", "Jan 2, 2006", "January 2, 2006"}
	for _, date := range dates {
		layouts = append(layouts, date)
		for _, clock := range []string{"T15:04:05", " 15:04:05", "T15:04", " 15:04", " 3:04:05 PM", " 3:04 PM"} {
			for _, zone := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC"} {
				layouts = append(layouts, date+clock+zone)
			}
		}
	}
	return layouts
}()

var unixSeconds = regexp.MustCompile(`^\d{9,10}$`)

// ParseTime reads RFC 3339, Unix seconds, or a date whose year comes first or whose month is a word. Without an offset it is in UTC.
func ParseTime(text string) (time.Time, error) {
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t, nil
	}
	if unixSeconds.MatchString(text) {
		seconds, err := strconv.ParseInt(text, 10, 64)
		return time.Unix(seconds, 0), err
	}
	for _, layout := range timeLayouts {
		if t, err := time.Parse(layout, text); err == nil {
			return t, nil
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time, or leaves open which is the day and which the month: write it as 2026-01-31, 2026-01-31T09:30:00Z or Unix seconds", text)
}
