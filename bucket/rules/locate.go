package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// A Place is the bucket that some attributes pick under one rule. It shows no sensitive value.
type Place struct {
	Rule  string `json:"rule"`
	Limit string `json:"limit"`
	// Source says where the limit comes from.
	Source string `json:"source"`
	// The rest is set unless the limit is "unlimited" and nothing is counted. BanFor is 0 if the rule bans nobody.
	Key    string        `json:"key,omitempty"`
	Policy *Terms        `json:"policy,omitempty"`
	Shadow bool          `json:"shadow,omitempty"`
	BanFor bucket.Micros `json:"ban_for_us,omitempty"`
	// Billing is set if the rule is metered.
	Billing *Billing `json:"billing,omitempty"`
	// TenantBy is the rule's `fair.by`, joined by commas.
	TenantBy string `json:"tenant_by,omitempty"`
}

// Locate returns the named rule's bucket or, with no name, that of each rule whose `by` the
// attributes fill. Like MatchRule it ignores match and except. A rule without `by` must be named,
// as its one bucket is everybody's. To find nothing is an error.
func (s *Set) Locate(name string, attrs []Attribute) (places []Place, err error) {
	var request bucket.Request
	v := s.newView(attrs, &request)
	var names, known []string
	var shared *Rule
	for _, rule := range s.rules {
		if slices.ContainsFunc(attrs, func(a Attribute) bool { return slices.Contains(rule.TenantBy(), string(a.Name)) }) {
			shared = rule
		}
		names = append(names, rule.Name)
		if name != rule.Name && (name != "" || len(rule.keyParts) == 0) {
			continue
		}
		for _, part := range rule.keyParts {
			known = append(known, part.name)
		}
		v.captured = 0
		rule.captureFromPath(&v)
		if part := v.firstAbsent(rule.keyParts); part == nil {
			places = append(places, s.place(rule, &v, &request))
		} else if name != "" {
			return nil, rule.lacks(part.name)
		}
	}
	for _, rule := range s.listed[len(s.rules):] { // Find knows these too
		names, known = append(names, rule.Name), append(known, rule.By...)
	}
	switch {
	case name != "" && !slices.Contains(names, name):
		return nil, fmt.Errorf("unknown rule %s%s", userfile.Quote(name), userfile.Suggest(name, names))
	case len(places) == 0 && shared != nil:
		return nil, fmt.Errorf("no rule picks a bucket by these attributes, but they name a tenant of the fair rule %s: name that rule to see its shares", userfile.Quote(shared.Name))
	case len(places) == 0:
		slices.Sort(known)
		return nil, fmt.Errorf("no rule picks a bucket by these attributes: give all of a rule's `by` (they have: %s), or name a rule that has none",
			cmp.Or(strings.Join(slices.Compact(known), ", "), "none"))
	}
	return places, nil
}

func (s *Set) place(rule *Rule, v *view, request *bucket.Request) Place {
	limit := rule.claim(v, 0, request)
	place := Place{Rule: rule.Name, Limit: limit.text, Source: s.source(rule, limit, v), Billing: rule.billing(v, limit), TenantBy: strings.Join(rule.TenantBy(), ",")}
	if limit.policy != nil || len(rule.counters) > 0 {
		claim := request.Claims[len(request.Claims)-1]
		place.Key, place.Policy = string(claim.Key), &Terms{*claim.Policy}
		place.Shadow = claim.Role == bucket.Shadow && !claim.Policy.CountOnly
		if ban := claim.Policy.Ban; ban != nil {
			place.BanFor = ban.For
		}
	}
	return place
}
