package rules

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

// An Explanation says what one rule makes of a request. It shows no sensitive value.
type Explanation struct {
	Rule    string `json:"rule"`
	Applies bool   `json:"applies"`
	// Refuses is set if the rule turns the request away for a missing or malformed attribute.
	Refuses bool   `json:"refuses,omitempty"`
	Why     string `json:"why"`
	// Limit and Source, which says where it comes from, are set if the rule applies, and the rest if that limit is not "unlimited".
	Limit  string        `json:"limit,omitempty"`
	Source string        `json:"source,omitempty"`
	Policy *Terms        `json:"policy,omitempty"`
	Key    string        `json:"key,omitempty"`
	Cost   bucket.Tokens `json:"cost,omitempty"`
	Shadow bool          `json:"shadow,omitempty"`
	// Unpriced lists, with commas, the attributes that the rule takes its cost from and the request lacks.
	// PartlyPriced means that it has others of a sum, and so these count as 0.
	Unpriced     string `json:"unpriced,omitempty"`
	PartlyPriced bool   `json:"partly_priced,omitempty"`
	// Tenant is set if the bucket is shared fairly.
	Tenant *Tenant `json:"tenant,omitempty"`
}

// Explain tells, for each native rule in order, why it does or does not apply. Unlike Match it allocates.
func (s *Set) Explain(attrs []Attribute, cost bucket.Tokens) []Explanation {
	var request bucket.Request
	v := s.newView(attrs, &request)
	all := make([]Explanation, len(s.rules))
	for i, rule := range s.rules {
		v.captured = 0
		e := Explanation{Rule: rule.Name}
		switch rule.judge(&v) {
		case outsideParent:
			e.Why = fmt.Sprintf("its parent %s does not apply", userfile.Quote(rule.Parent.Name))
		case unmatched:
			e.Why = s.explainFailure(rule.match, &v)
		case excepted:
			holding := slices.IndexFunc(rule.except, func(all clause) bool { return all.firstFailure(&v) == nil })
			e.Why = "excepted, as " + s.explainClause(rule.except[holding], &v)
		case lacksAttribute:
			e.Why = fmt.Sprintf("the request has no %s to pick a bucket by", v.firstAbsent(rule.keyParts).name)
			e.Refuses = rule.refusesMissing()
			if e.Refuses {
				e.Why += ", which the rule requires"
			}
		case applies:
			s.explainClaim(&e, rule, &v, cost, &request)
		}
		all[i] = e
	}
	return all
}

func (s *Set) explainClaim(e *Explanation, rule *Rule, v *view, cost bucket.Tokens, request *bucket.Request) {
	request.Unpriced, request.Tenancies = request.Unpriced[:0], request.Tenancies[:0]
	charge, err := s.price(rule, v, cost, request)
	if err != nil {
		e.Refuses, e.Why = true, err.Error()
		return
	}
	if len(request.Unpriced) > 0 {
		priced := rule.costFor(v)
		absent := priced.absentTerms(v)
		e.Unpriced, e.PartlyPriced = strings.Join(absent, ", "), len(absent) < len(priced.terms)
	}
	limit := rule.claim(v, charge, request)
	e.Applies, e.Limit, e.Source = true, limit.text, s.source(rule, limit, v)
	switch {
	case rule.match != nil:
		e.Why = "the request fits its match"
	case rule.Parent != nil:
		e.Why = fmt.Sprintf("its parent %s applies", userfile.Quote(rule.Parent.Name))
	case len(rule.By) > 0:
		e.Why = "the request has " + strings.Join(rule.By, " and ")
	default:
		e.Why = "it has no match, so it selects every request"
	}
	if limit.policy != nil {
		claim := request.Claims[len(request.Claims)-1]
		e.Policy = &Terms{*claim.Policy}
		e.Key, e.Cost, e.Shadow = string(claim.Key), claim.Cost, claim.Role == bucket.Shadow
	}
	if len(request.Tenancies) > 0 {
		t := &request.Tenancies[0]
		e.Tenant = &Tenant{Name: NameTenant(rule.TenantBy(), string(t.Tenant)), Class: t.Classes[t.Class]}
	}
}

func (s *Set) explainFailure(either selector, v *view) string {
	const mostValues = 5
	var causes []string
	for _, all := range either {
		// The captures of the conditions that hold must stay, to be shown.
		trial := *v
		failed := &all[slices.IndexFunc(all, func(c condition) bool { return !c.holds(&trial) })]
		value := trial.value(failed.attribute)
		if len(value) == 0 {
			causes = append(causes, "the request has no "+failed.name)
			continue
		}
		var wanted []string
		for _, text := range failed.written[:min(len(failed.written), mostValues)] {
			wanted = append(wanted, s.show(failed.name, []byte(text)))
		}
		if more := len(failed.written) - mostValues; more > 0 {
			wanted = append(wanted, fmt.Sprintf("%d others", more))
		}
		causes = append(causes, fmt.Sprintf("%s is %s, not %s", failed.name, s.show(failed.name, value), strings.Join(wanted, " or ")))
	}
	return strings.Join(slices.Compact(causes), "; ")
}

func (s *Set) explainClause(all clause, v *view) string {
	var facts []string
	for _, c := range all {
		facts = append(facts, c.name+" is "+s.show(c.name, v.value(c.attribute)))
	}
	return strings.Join(facts, " and ")
}

// source says where a limit that the rule gave to the request comes from.
func (s *Set) source(r *Rule, limit *tier, v *view) string {
	if set := s.live.overrideFor(r, v); set != nil && set.from == nil {
		text := fmt.Sprintf("the client's own limit, as %s is %s", set.through, s.show(set.through, v.value(attribute{set.through, kindOf(set.through)})))
		if set.policy != nil && set.policy.Until != 0 {
			text += ", until " + time.UnixMicro(int64(set.policy.Until)).UTC().Format(time.RFC3339)
		}
		return text
	} else if set != nil {
		text := "override set " + set.from.Target()
		if !set.from.Until.IsZero() {
			text += ", until " + set.from.Until.UTC().Format(time.RFC3339)
		}
		return text
	}
	for i := range r.overrides {
		if limit == &r.overrides[i].tier {
			return fmt.Sprintf("override %d of the rule", i+1)
		}
	}
	switch plan, through := s.live.planOf(r, v); {
	case r.plans[plan] != nil:
		return fmt.Sprintf("plan %s, as %s is %s", plan, through.name, s.show(through.name, v.value(through)))
	case plan != "" && len(r.plans) > 0:
		return "the rule's limit, as it does not list plan " + plan
	}
	return "the rule's limit"
}

// Terms is a policy in a form that survives JSON.
type Terms struct{ bucket.Policy }

// termsJSON hides the policy's Zone behind its name.
type termsJSON struct {
	bucket.Policy
	Zone string
}

// MarshalJSON implements json.Marshaler.
func (t Terms) MarshalJSON() ([]byte, error) { return json.Marshal(termsJSON{t.Policy, t.ZoneName()}) }

// UnmarshalJSON implements json.Unmarshaler.
func (t *Terms) UnmarshalJSON(data []byte) error {
	var read termsJSON
	err := json.Unmarshal(data, &read)
	t.Policy = read.Policy
	if err == nil && read.Zone != "" {
		t.Zone, err = time.LoadLocation(read.Zone)
	}
	return err
}
