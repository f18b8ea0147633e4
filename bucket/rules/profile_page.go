package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
)

// A profile is stored as one line: attribute=value, and then fields that each follow a tab and begin with
// one of these tags. Its plan is not among them, but in the pages of assignments.
const (
	anchorTag    = 'a' // Unix seconds
	versionTag   = 'v'
	limitTag     = 'l' // rule=limit
	scheduledTag = 's' // Unix seconds
	nextPlanTag  = 'p'
	nextLimitTag = 'n' // rule=limit
	grantTag     = 'g' // JSON
)

var errDamagedProfile = errors.New("a client's profile is damaged")

// AppendFields appends what follows attribute=value in the profile's line, which is nothing if it has only a plan.
func (p *Profile) AppendFields(dst []byte) []byte {
	if !p.Anchor.IsZero() {
		dst = strconv.AppendInt(append(dst, '\t', anchorTag), p.Anchor.Unix(), 10)
	}
	if p.Version != nil {
		dst = strconv.AppendInt(append(dst, '\t', versionTag), *p.Version, 10)
	}
	dst = appendLimits(dst, limitTag, p.Limits)
	if next := p.Scheduled; next != nil {
		dst = strconv.AppendInt(append(dst, '\t', scheduledTag), next.At.Unix(), 10)
		if next.Plan != "" {
			dst = append(append(dst, '\t', nextPlanTag), next.Plan...)
		}
		dst = appendLimits(dst, nextLimitTag, next.Limits)
	}
	for _, grant := range p.Grants {
		data, _ := json.Marshal(grant) // one with a year out of range fails Check
		dst = append(append(dst, '\t', grantTag), data...)
	}
	return dst
}

func appendLimits(dst []byte, tag byte, limits map[string]string) []byte {
	if len(limits) == 0 {
		return dst
	}
	for _, rule := range slices.Sorted(maps.Keys(limits)) {
		dst = append(append(append(append(dst, '\t', tag), rule...), '='), limits[rule]...)
	}
	return dst
}

// CutClient splits a stored line into its client and the rest, which is empty or begins with a tab.
func CutClient(line string) (client Client, rest string) {
	line = strings.TrimSuffix(line, "\n")
	key, _, _ := strings.Cut(line, "\t")
	client.Attribute, client.Value, _ = strings.Cut(key, "=")
	return client, line[len(key):]
}

// ParseProfile reads a line.
func ParseProfile(line string) (p Profile, err error) {
	var fields string
	p.Client, fields = CutClient(line)
	if p.Value == "" {
		return Profile{}, errDamagedProfile
	}
	for fields != "" {
		field, _, _ := strings.Cut(fields[1:], "\t")
		fields = fields[1+len(field):]
		if len(field) < 2 || !p.parseField(field[0], field[1:]) {
			return Profile{}, errDamagedProfile
		}
	}
	return p, nil
}

func (p *Profile) parseField(tag byte, text string) (ok bool) {
	switch tag {
	case anchorTag, versionTag, scheduledTag:
		number, err := strconv.ParseInt(text, 10, 64)
		switch at := time.Unix(number, 0).UTC(); tag {
		case anchorTag:
			p.Anchor = at
		case versionTag:
			p.Version = &number
		default:
			p.Scheduled = &Scheduled{At: at}
		}
		return err == nil
	case limitTag:
		return p.parseLimit(text)
	case nextLimitTag:
		return p.Scheduled != nil && p.Scheduled.parseLimit(text)
	case nextPlanTag:
		ok = p.Scheduled != nil
		if ok {
			p.Scheduled.Plan = text
		}
	case grantTag:
		p.Grants = append(p.Grants, Grant{})
		return json.Unmarshal([]byte(text), &p.Grants[len(p.Grants)-1]) == nil
	}
	return ok
}

func (a *Allowance) parseLimit(text string) (ok bool) {
	rule, limit := cutLimit(text)
	a.SetLimit(rule, limit)
	return limit != ""
}

// cutLimit allows for a rule's name that has an equals sign.
func cutLimit(text string) (rule, limit string) {
	if i := strings.LastIndexByte(text, '='); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, ""
}

// Check says what is wrong with a profile that was read from a file.
func (p *Profile) Check() error {
	allowances := []Allowance{p.Allowance}
	if p.Scheduled != nil {
		allowances = append(allowances, p.Scheduled.Allowance)
	}
	for _, a := range allowances {
		for rule, limit := range a.Limits {
			if _, err := ParseOwnLimit(p.Client, rule, limit); err != nil || !nameForm.MatchString(rule) || !isPrintable(limit) {
				return fmt.Errorf("its limit under %.40q is %.40q", rule, limit)
			}
		}
		if a.Plan != PlanName(a.Plan) {
			return fmt.Errorf("its plan is %.40q", a.Plan)
		}
	}
	for i, g := range p.Grants {
		if _, err := json.Marshal(g); err != nil || g.ID == "" || g.Amount < 1 || g.Amount > bucket.MaxTokens || !storedForm.MatchString(g.Owner) {
			return fmt.Errorf("its grant %d lacks an id, an amount or an owner", i+1)
		}
	}
	if !p.WellFormed() {
		return errors.New("it names no client")
	}
	return nil
}

// A ProfilePage is the lines of one page's profiles, ready to be looked up. It never changes. A nil one is empty.
type ProfilePage struct {
	lines []byte
	index digestIndex
	uses  []profileUse
	// due has the times at which a scheduled change begins or a limit ends, in order.
	due []bucket.Micros
	// under has the clients that this page lacks.
	under *ProfilePage
}

// A profileUse is a kind of field that some client of an attribute has. rule is set for a limit.
type profileUse struct {
	attribute, rule string
	tag             byte
}

// NewProfilePage indexes lines whose digests have the same Page. It keeps them, so they must not change.
func NewProfilePage(lines []byte) (*ProfilePage, error) {
	page, offset := &ProfilePage{lines: lines}, 0
	for line := range strings.Lines(string(lines)) {
		client, fields := CutClient(line)
		if client.Value == "" || !strings.HasSuffix(line, "\n") {
			return nil, errDamagedProfile
		}
		page.index.add(client, offset)
		offset += len(line)
		for field := range strings.SplitSeq(fields, "\t") {
			if field != "" {
				page.note(client.Attribute, field[0], field[1:])
			}
		}
	}
	page.index.seal()
	slices.Sort(page.due)
	page.due = slices.Clone(slices.Compact(page.due))
	return page, nil
}

func (p *ProfilePage) note(attribute string, tag byte, text string) {
	use := profileUse{attribute: attribute, tag: tag}
	switch tag {
	case limitTag, nextLimitTag:
		var limit string
		use.rule, limit = cutLimit(text)
		if end := endOfOwnLimit(limit); !end.IsZero() {
			p.due = append(p.due, microsAt(end))
		}
	case scheduledTag:
		seconds, _ := strconv.ParseInt(text, 10, 64) // a damaged profile is ignored when it is used
		p.due = append(p.due, bucket.Micros(seconds)*bucket.Second)
	}
	if !slices.Contains(p.uses, use) {
		p.uses = append(p.uses, profileUse{strings.Clone(attribute), strings.Clone(use.rule), tag})
	}
}

func microsAt(t time.Time) bucket.Micros { return bucket.Micros(t.UnixMicro()) }

// Over returns a page with p's clients, and those of under that p lacks. A line with no fields hides its client.
func (p *ProfilePage) Over(under *ProfilePage) *ProfilePage {
	if p == nil {
		return under
	}
	both := *p
	both.under = under
	return &both
}

// Line returns a client's, with no line end, or nil.
func (p *ProfilePage) Line(attribute string, digest Digest) []byte {
	for ; p != nil; p = p.under {
		if offset, found := p.index.find(attribute, digest); found {
			line := p.lines[offset:]
			return line[:bytes.IndexByte(line, '\n')]
		}
	}
	return nil
}
