package control

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// A ClientRequest is all that a caller says of a client.
type ClientRequest struct {
	Plan string `json:"plan,omitempty"`
	// Limits are the client's own, by rule.
	Limits map[string]Limit `json:"limits,omitempty"`
	Anchor time.Time        `json:"anchor,omitzero"`
	// Version is the caller's. A write with a lower one than is stored gets a [ConflictError].
	Version   *int64    `json:"version,omitempty"`
	Scheduled *Schedule `json:"scheduled,omitempty"`
}

// A Schedule replaces a client's plan and all of its own limits. A zero At means the end of the client's current period.
type Schedule struct {
	Plan   string           `json:"plan,omitempty"`
	Limits map[string]Limit `json:"limits,omitempty"`
	At     time.Time        `json:"at,omitzero"`
}

// A Limit is one such as "500/month", "20" or "100/min burst 20 until 2027-01-31T00:00:00Z". JSON may also give a number, and null gives "", which is none.
type Limit string

// UnmarshalJSON implements json.Unmarshaler.
func (l *Limit) UnmarshalJSON(data []byte) error {
	var number json.Number
	if data[0] != '"' && json.Unmarshal(data, &number) == nil {
		*l = Limit(number)
		return nil
	}
	if json.Unmarshal(data, (*string)(l)) != nil || *l == "" {
		return fmt.Errorf(`a limit is %.40s, want one such as "500/month", a number for a concurrent rule, or null`, data)
	}
	return nil
}

// A ClientPatch has the fields to change. One that is given as null, or as its zero value, is removed, and so is such a key of Limits.
type ClientPatch struct {
	Plan      Field[string]           `json:"plan"`
	Limits    Field[map[string]Limit] `json:"limits"`
	Anchor    Field[time.Time]        `json:"anchor"`
	Version   *int64                  `json:"version"`
	Scheduled Field[*Schedule]        `json:"scheduled"`
}

// A Field tells null from absent.
type Field[T any] struct {
	Given bool
	Value T
}

// Given returns a field that a patch sets.
func Given[T any](value T) Field[T] { return Field[T]{true, value} }

// UnmarshalJSON refuses unknown fields within the value.
func (f *Field[T]) UnmarshalJSON(data []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	f.Given = true
	return decoder.Decode(&f.Value)
}

func (r ClientRequest) asPatch() ClientPatch {
	return ClientPatch{Given(r.Plan), Given(r.Limits), Given(r.Anchor), r.Version, Given(r.Scheduled)}
}

// A checkedPatch fits the known rules, and has its plans and limits as they are stored.
type checkedPatch ClientPatch

func (k knownRules) checkPatch(client rules.Client, patch ClientPatch) (_ checkedPatch, err error) {
	if patch.Version != nil && *patch.Version < 0 {
		return checkedPatch{}, BadRequestError{fmt.Errorf("version is %d, want 0 or more", *patch.Version)}
	}
	if patch.Plan.Value, patch.Limits.Value, err = k.checkAllowance(client, patch.Plan.Value, patch.Limits.Value); err != nil {
		return checkedPatch{}, err
	}
	if patch.Anchor.Value, err = checkTime("anchor", patch.Anchor.Value); err != nil || patch.Scheduled.Value == nil {
		return checkedPatch(patch), err
	}
	next := *patch.Scheduled.Value
	if next.Plan, next.Limits, err = k.checkAllowance(client, next.Plan, next.Limits); err != nil {
		return checkedPatch{}, fmt.Errorf("scheduled: %w", err)
	}
	next.At, err = checkTime("the scheduled time", next.At)
	patch.Scheduled.Value = &next
	return checkedPatch(patch), err
}

// checkTime refuses what a missing or mis-scaled Unix time turns into.
func checkTime(what string, t time.Time) (time.Time, error) {
	if year := t.UTC().Year(); !t.IsZero() && (year <= 1970 || year > 2200) {
		return t, BadRequestError{fmt.Errorf("%s is in the year %d, want 1971 to 2200", what, year)}
	}
	return wholeSeconds(t), nil
}

func (k knownRules) checkAllowance(client rules.Client, plan string, limits map[string]Limit) (_ string, _ map[string]Limit, err error) {
	if plan != "" {
		if plan, err = k.plan(plan); err != nil {
			return "", nil, err
		}
	}
	limits = maps.Clone(limits)
	for _, rule := range slices.Sorted(maps.Keys(limits)) {
		if limits[rule] != "" {
			if limits[rule], err = k.checkLimit(client, rule, limits[rule]); err != nil {
				return "", nil, err
			}
		}
	}
	return plan, limits, nil
}

// checkLimit passes one that fits any known set.
func (k knownRules) checkLimit(client rules.Client, rule string, limit Limit) (Limit, error) {
	if len(k.sets) == 0 {
		return "", errNoKnownRules
	}
	if _, known := slices.BinarySearch(k.names, rule); !known {
		return "", k.checkRule(rule)
	}
	o, err := rules.ParseOwnLimit(client, rule, string(limit))
	if err == nil {
		_, err = k.fitting(o)
	}
	if err != nil {
		return "", BadRequestError{fmt.Errorf("the limit under rule %s: %w", userfile.Quote(rule), err)}
	}
	return Limit(o.OwnLimit()), nil
}

// fitting returns the first known set that takes an override, or else why none does.
func (k knownRules) fitting(o rules.Override) (*rules.Set, error) {
	refusal := errNoKnownRules
	for i, set := range k.sets {
		err := set.CheckOverride(o)
		if err == nil {
			return set, nil
		}
		if i == 0 || ruleIn(set, o.Rule) != nil {
			refusal = err
		}
	}
	return nil, refusal
}

func ruleIn(set *rules.Set, name string) *rules.Rule {
	if i := slices.IndexFunc(set.Rules(), func(rule *rules.Rule) bool { return rule.Name == name }); i >= 0 {
		return set.Rules()[i]
	}
	return nil
}

func (c *checkedPatch) apply(p *rules.Profile, known knownRules, now time.Time) error {
	repeated := c.Version != nil && p.Version != nil && *c.Version == *p.Version
	if err := adoptVersion(p, c.Version); err != nil {
		return err
	}
	for rule, limit := range c.Limits.Value {
		if o, err := rules.ParseOwnLimit(p.Client, rule, string(limit)); err == nil && o.Ended(now) && !repeated {
			return BadRequestError{fmt.Errorf("the limit under rule %s has ended already: to remove one, give null", userfile.Quote(rule))}
		}
	}
	if c.Plan.Given {
		p.Plan = c.Plan.Value
	}
	if c.Limits.Given && c.Limits.Value == nil {
		p.Limits = nil
	}
	setLimits(&p.Allowance, c.Limits.Value)
	if c.Anchor.Given {
		p.Anchor = c.Anchor.Value
	}
	if c.Scheduled.Given {
		p.Scheduled = nil
	}
	if next := c.Scheduled.Value; next != nil {
		scheduled := &rules.Scheduled{Allowance: rules.Allowance{Plan: next.Plan}, At: next.At}
		setLimits(&scheduled.Allowance, next.Limits)
		if scheduled.At.IsZero() {
			scheduled.At = known.periodEnd(p, now)
		}
		p.Scheduled = scheduled
		if scheduled.At.IsZero() {
			return BadRequestError{errors.New("the client has no quota with a fixed window, and so no period that ends: give the scheduled change a time, as `at`")}
		}
	}
	p.Advance(now)
	return nil
}

// periodEnd asks first the sets that have a rule by the client's attribute, since an agent's file may have one that the pushed set lacks.
func (k knownRules) periodEnd(p *rules.Profile, now time.Time) time.Time {
	for _, keyed := range []bool{true, false} {
		for _, set := range k.sets {
			if keyed == slices.ContainsFunc(set.Rules(), func(r *rules.Rule) bool { return slices.Contains(r.By, p.Attribute) }) {
				if end := set.PeriodEnd(p, now); !end.IsZero() {
					return end
				}
			}
		}
	}
	return time.Time{}
}

// hasHadItsTurn reports whether a write repeats one whose change for the period's end has since begun. To make it again would put that off for a period.
func (c *checkedPatch) hasHadItsTurn(p *rules.Profile) bool {
	next := c.Scheduled.Value
	if next == nil || !next.At.IsZero() || p.Scheduled != nil || c.Version == nil || p.Version == nil || *c.Version != *p.Version {
		return false
	}
	begun := rules.Allowance{Plan: next.Plan}
	setLimits(&begun, next.Limits)
	return begun.Plan == p.Plan && maps.Equal(begun.Limits, p.Limits)
}

// adoptVersion takes an equal one, so that a write can be repeated.
func adoptVersion(p *rules.Profile, version *int64) error {
	if version != nil && p.Version != nil && *version < *p.Version {
		return ConflictError{fmt.Errorf("%s has version %d, so this write of version %d changed nothing", p.Client, *p.Version, *version)}
	}
	p.Version = cmp.Or(version, p.Version)
	return nil
}

func setLimits(a *rules.Allowance, limits map[string]Limit) {
	for rule, limit := range limits {
		a.SetLimit(rule, string(limit))
	}
}

// warnOfPatch names what was stored, but may not do what was meant.
func (s *Session) warnOfPatch(known knownRules, client rules.Client, c checkedPatch) {
	anchored := !c.Anchor.Value.IsZero()
	if c.Plan.Value != "" || anchored {
		s.warnIfUnused(known, client.Attribute)
		s.warnOfPattern(client)
	}
	limited := false
	for _, rule := range slices.Sorted(maps.Keys(c.Limits.Value)) {
		if o, err := rules.ParseOwnLimit(client, rule, string(c.Limits.Value[rule])); err == nil {
			_ = s.checkOverride(known, o) // it has passed, and this is for the warnings
			limited = true
		}
	}
	if anchored {
		s.warnIfNoneAnchored(known)
	}
	if limited || anchored || c.Scheduled.Value != nil {
		s.warnOfOldAgents()
	}
}

func (s *Session) warnIfNoneAnchored(known knownRules) {
	if !slices.ContainsFunc(known.sets, func(set *rules.Set) bool { return slices.ContainsFunc(set.Rules(), (*rules.Rule).Anchored) }) {
		s.warn("no rule has `anchored: true`, so an anchor does nothing yet")
	}
}

// warnOfOldAgents follows a write of anything but a plan to a profile.
func (s *Session) warnOfOldAgents() {
	if count := s.editor.Outdated; count > 0 {
		s.warn("the roster has %s of an earlier release, where own limits, anchors, scheduled changes and credit are ignored", userfile.Plural(count, "agent"))
	}
}
