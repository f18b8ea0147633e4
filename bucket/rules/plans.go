package rules

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// PlanPages is how many pages the assignments are spread over, so that a change rewrites few of
// them. It is part of the stored format.
const PlanPages = 256

var planFields = []string{"limit", "burst", "concurrent"}

// PlanName returns the one spelling of a plan's name.
func PlanName(written string) string { return strings.ToLower(squeeze(written)) }

func (p *parser) plans(common enforcement, n, ruleLimit *yaml.Node) map[string]*tier {
	plans := map[string]*tier{}
	for _, entry := range p.pairs(n, "plans") {
		written, ok := p.text(entry.Key, "a plan's name")
		if !ok {
			continue
		}
		name, terms := PlanName(written), fields{"limit": entry.Value}
		if entry.Value.Kind == yaml.MappingNode {
			terms = p.fields(p.pairs(entry.Value, "a plan"), planFields)
		}
		switch {
		case name == "" || len(name) > maxNameLength || !isPrintable(name):
			p.fail(entry.Key, "the name of plan %s must be 1 to %d bytes of printable text", userfile.Quote(written), maxNameLength)
		case plans[name] != nil:
			p.fail(entry.Key, "plan %s is given twice: letter case does not tell plans apart", userfile.Quote(written))
		case len(terms) == 0:
			p.fail(entry.Value, "plan %s needs %s", userfile.Quote(written), common.wanted())
		default:
			plans[name] = new(p.tier(common, cmp.Or(p.limitIn(terms, common), ruleLimit), terms["burst"]))
		}
	}
	return plans
}

// Plans returns the rule's plans and their limits.
func (r *Rule) Plans() map[string]string {
	limits := map[string]string{}
	for name, limit := range r.plans {
		limits[name] = limit.text
	}
	return limits
}

// An Assignment puts a client on a plan.
type Assignment struct {
	Client
	Plan string `json:"plan"`
}

// Page returns the number of the page that holds a value's assignments.
func (d Digest) Page() int { return int(d[0]) }

// A PlanPage is one page of assignments, ready to be looked up. It never changes. A nil one is empty.
type PlanPage struct {
	// index holds positions in plans.
	index digestIndex
	plans []string
	// under has the clients that this page lacks.
	under *PlanPage
}

// NewPlanPage indexes assignments whose digests have the same Page. It keeps no reference to them.
func NewPlanPage(assignments []Assignment) *PlanPage {
	page, positions := new(PlanPage), map[string]int{}
	for _, a := range assignments {
		if _, known := positions[a.Plan]; !known {
			positions[a.Plan], page.plans = len(page.plans), append(page.plans, strings.Clone(a.Plan))
		}
		page.index.add(a.Client, positions[a.Plan])
	}
	page.index.seal()
	return page
}

// Over returns a page with p's clients, and those of under that p lacks. An assignment with no plan hides its client.
func (p *PlanPage) Over(under *PlanPage) *PlanPage {
	if p == nil {
		return under
	}
	both := *p
	both.under = under
	return &both
}

// Plan returns a client's, or "".
func (p *PlanPage) Plan(attribute string, digest Digest) string {
	for ; p != nil; p = p.under {
		if position, assigned := p.index.find(attribute, digest); assigned {
			return p.plans[position]
		}
	}
	return ""
}

// planOf returns the request's plan, or "", and the attribute that has it. The rule's own `by`
// decides first, then its parents', then the other attributes in the order of their names.
func (l *live) planOf(r *Rule, v *view) (plan string, through attribute) {
	for _, parts := range [...][]keyPart{r.keyParts[r.ownParts:], r.keyParts[:r.ownParts]} {
		plan, through = l.planAmong(parts, v)
		if plan != "" {
			return plan, through
		}
	}
	for _, a := range l.assigned {
		if !slices.Contains(r.By, a.name) {
			if plan := l.planThrough(a, v); plan != "" {
				return plan, a
			}
		}
	}
	return "", attribute{}
}

func (l *live) planAmong(parts []keyPart, v *view) (plan string, through attribute) {
	for i := range parts {
		if a := parts[i].attribute; slices.Contains(l.assigned, a) {
			if plan := l.planThrough(a, v); plan != "" {
				return plan, a
			}
		}
	}
	return "", attribute{}
}

func (l *live) planThrough(a attribute, v *view) string {
	if slices.Contains(l.scheduled, a) {
		if terms := l.termsOf(a, v); terms.replanned {
			return terms.plan
		}
	}
	if digest, present := v.digest(a); present {
		return l.pages[digest.Page()].Plan(a.name, digest)
	}
	return ""
}
