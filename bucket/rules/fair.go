package rules

import (
	"maps"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/bucket"
)

// fairness is a rule's `fair`.
type fairness struct {
	parts []keyPart
	// classes has one more than members: the last, for the rest.
	classes []bucket.Class
	members []membership
}

// A membership puts a request in a class if both its parts hold. One of them may be empty.
type membership struct {
	match selector
	plan  string
}

// shareable is false for a block, and for a window, which only `override set` or a client's own limit can give a fair rule.
func shareable(policy *bucket.Policy) bool {
	return policy.Algorithm == bucket.TokenBucket && policy.Count > 0
}

// addTenancy says who makes the claim that was just added.
func (f *fairness) addTenancy(r *Rule, v *view, into *bucket.Request) {
	start := len(into.Keys)
	for i := range f.parts {
		if len(v.value(f.parts[i].attribute)) == 0 {
			into.Keys = append(into.Keys, ':') // and no hash, even if it is sensitive
		} else {
			into.Keys = v.appendValues(into.Keys, f.parts[i:i+1])
		}
	}
	end := len(into.Keys)
	into.Tenancies = append(into.Tenancies, bucket.Tenancy{
		Claim: len(into.Claims) - 1, Class: f.classOf(r, v), Classes: f.classes, Tenant: into.Keys[start:end:end],
	})
}

func (f *fairness) classOf(r *Rule, v *view) int {
	plan, planKnown := "", false
	for i := range f.members {
		m := &f.members[i]
		if m.plan != "" && !planKnown {
			plan, planKnown = f.planOf(r, v), true
		}
		if (m.plan == "" || m.plan == plan) && (m.match == nil || m.match.holds(v)) {
			return i
		}
	}
	return len(f.members)
}

// planOf returns the tenant's plan or, if it has none, the request's.
func (f *fairness) planOf(r *Rule, v *view) string {
	plan, _ := v.live.planAmong(f.parts, v)
	if plan == "" {
		plan, _ = v.live.planOf(r, v)
	}
	return plan
}

// TenantBy lists the attributes of the rule's `fair.by`. It is empty unless the rule has `fair`.
func (r *Rule) TenantBy() (names []string) {
	if r.fair != nil {
		for _, part := range r.fair.parts {
			names = append(names, part.name)
		}
	}
	return names
}

// PlanNames returns, in order, the plans that have a limit or a class in the rule. It is never nil.
func (r *Rule) PlanNames() []string {
	names := slices.AppendSeq([]string{}, maps.Keys(r.plans))
	if r.fair != nil {
		for _, m := range r.fair.members {
			if m.plan != "" {
				names = append(names, m.plan)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// NameTenant writes a [bucket.Tenancy]'s Tenant for people to read, as in "org=42", given its rule's TenantBy. An absent attribute is "no org".
func NameTenant(by []string, tenant string) string {
	names, values := slices.Clone(by), strings.Split(strings.TrimPrefix(tenant, ":"), ":")
	if len(names) != len(values) {
		return tenant
	}
	for i, name := range names {
		names[i] = "no " + name
		if values[i] != "" {
			names[i] = name + "=" + Client{name, values[i]}.Shown()
		}
	}
	return strings.Join(names, ", ")
}

// A Tenant is who a request is to a fair bucket.
type Tenant struct {
	Name  string       `json:"name"`
	Class bucket.Class `json:"class"`
	// Share is the tokens a second that it may have over all regions. An agent sets it, while it enforces shares.
	Share *float64 `json:"share,omitempty"`
}
