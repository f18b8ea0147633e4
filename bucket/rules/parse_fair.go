package rules

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/userfile"
)

const (
	maxClassName = 64
	restName     = "other"
)

var (
	fairFields  = []string{"by", "ipv6_prefix", "classes"}
	classFields = []string{"name", "match", "plan", "priority", "weight", "floor"}
)

func (p *parser) fair(d *draft, f fields) {
	n := f["fair"]
	if n == nil {
		return
	}
	if n.Kind != yaml.MappingNode {
		p.fail(n, "fair is %s, want a map that names the tenant, as in `fair: {by: [org]}`", userfile.Describe(n))
		return
	}
	given := p.fields(p.pairs(n, "fair"), fairFields)
	d.fair = &fairness{parts: p.keyParts(given)}
	if len(userfile.OneOrMany(given["by"])) == 0 {
		p.fail(n, "fair needs `by`, which lists the attributes that name a tenant, as in `fair: {by: [org]}`")
	} else if len(d.fair.parts) > maxKeyParts {
		p.fail(given["by"], "fair may have at most %d `by` attributes", maxKeyParts)
	}
	for i := range d.fair.parts {
		d.fair.parts[i].sensitive = p.set.sensitive[d.fair.parts[i].name]
	}
	p.classes(d, given["classes"])
	p.checkShareable(d, n)
}

func (p *parser) classes(d *draft, n *yaml.Node) {
	f, rest, floors := d.fair, bucket.Class{Weight: 1}, bucket.Share(0)
	items := p.list(n, "classes")
	for i, item := range items {
		before := p.problems.Count()
		class, member := p.class(item)
		if class.Name != "" && slices.ContainsFunc(f.classes, func(c bucket.Class) bool { return c.Name == class.Name }) {
			p.fail(item, "two classes have the name %s", userfile.Quote(class.Name))
		}
		floors += class.Floor
		if floors > bucket.Whole {
			p.fail(item, "with this floor, the floors add up to %g%%, want at most 100%%", 100*float64(floors)/float64(bucket.Whole))
			floors = 0
		}
		switch {
		case member.match == nil && member.plan == "" && i == len(items)-1:
			rest = class
		case member.match == nil && member.plan == "" && p.problems.Count() == before:
			p.fail(item, "this class has no match or plan, so it hides those after it: give it one, or put it last, for the rest")
		case len(f.members) == bucket.MaxClasses-1:
			p.fail(item, "fair may have at most %d classes, one of which is for the rest", bucket.MaxClasses)
			return
		case class.Name == restName:
			p.fail(item, "the name %q is for the rest: give this class another", restName)
		default:
			f.classes, f.members, d.classNodes = append(f.classes, class), append(f.members, member), append(d.classNodes, item)
		}
	}
	rest.Name = cmp.Or(rest.Name, restName)
	f.classes = append(f.classes, rest)
}

func (p *parser) class(n *yaml.Node) (bucket.Class, membership) {
	f := p.fields(p.pairs(n, "a class"), classFields)
	name, _ := p.text(f["name"], "a class's name")
	if len(name) > maxClassName || !isPrintable(name) {
		p.fail(f["name"], "the name of class %s must be 1 to %d bytes of printable text", userfile.Quote(name), maxClassName)
	}
	written, planned := p.text(f["plan"], "plan")
	plan := PlanName(written)
	if planned && (plan == "" || len(plan) > maxNameLength || !isPrintable(plan)) {
		p.fail(f["plan"], "the name of plan %s must be 1 to %d bytes of printable text", userfile.Quote(written), maxNameLength)
	}
	weight, _ := p.count(f["weight"], "weight", 1, bucket.MaxWeight)
	class := bucket.Class{Name: squeeze(name), Priority: p.priority(f["priority"]), Weight: max(int(weight), 1), Floor: p.percentage(f["floor"], "floor", 0)}
	return class, membership{p.selector(f["match"], "match", false), plan}
}

func (p *parser) priority(n *yaml.Node) int {
	text, given := p.text(n, "priority")
	priority, err := strconv.Atoi(text)
	if given && (err != nil || priority < -bucket.MaxPriority || priority > bucket.MaxPriority) {
		p.fail(n, "priority is %s, want a whole number from %d to %d", userfile.Quote(text), -bucket.MaxPriority, bucket.MaxPriority)
	}
	return priority
}

// checkShareable refuses `fair` on all but a fast token bucket.
func (p *parser) checkShareable(d *draft, n *yaml.Node) {
	policies := d.policies()
	window := slices.IndexFunc(policies, func(policy *bucket.Policy) bool { return policy.Algorithm != bucket.TokenBucket && policy.Count > 0 })
	switch {
	case d.Concurrent():
		p.fail(n, "fair shares a rate, and a concurrent rule has slots: cap each tenant with `by` and `concurrent`, and put fair in a rule with `limit`")
	case d.Strict():
		p.fail(n, "fair cannot have `mode: strict`: shares follow demand without waiting for the ledger, so write `mode: fast`, and keep a hard cap in a rule of its own")
	case d.credits:
		p.fail(n, "fair cannot have credits, which pay for what is beyond the limit that it shares: put credits in a rule of its own, by the tenant")
	case d.common.Algorithm != bucket.TokenBucket:
		p.fail(n, "fair shares a token bucket's steady refill, and a %s has none: write `algorithm: token_bucket`", d.common.Algorithm)
	case window >= 0:
		p.fail(n, "fair shares a token bucket's steady refill, and a limit with a period of a day or more is a %s, which has none: write `algorithm: token_bucket`, or a shorter period",
			policies[window].Algorithm)
	case len(policies) == 0 && d.Limit != "":
		p.fail(n, "fair has nothing to share, as the rule is unlimited: give it a limit, or remove fair")
	}
}

// linkFair settles what depends on other rules.
func (p *parser) linkFair() {
	secrets := slices.Collect(maps.Keys(p.set.sensitive))
	secretPath := slices.ContainsFunc(p.drafts, func(d *draft) bool { return d.match.captures() > 0 && slices.ContainsFunc(secrets, d.capturesName) })
	hidden := func(name string) bool { return p.set.sensitive[name] || name == "path" && secretPath }
	for _, d := range p.drafts {
		if d.fair == nil {
			continue
		}
		d.fair.nameClasses(hidden)
		if len(d.fair.parts) > 0 && !slices.ContainsFunc(d.fair.parts, d.divides) {
			p.problems.Add(userfile.Place{File: d.at.File, Line: d.fields["fair"].Line}, fmt.Sprintf(
				"%sfair has nobody to share among, as the rule already gives each %s a bucket of its own: take that out of the `by` of the rule and its parents, or name another attribute in fair's",
				d.subject, strings.Join(d.TenantBy(), " and ")))
		}
	}
}

// divides reports whether a part can differ between the requests of one bucket.
func (r *Rule) divides(part keyPart) bool {
	return !slices.ContainsFunc(r.keyParts, func(own keyPart) bool { return own.attribute == part.attribute && own.ipv6Prefix >= part.ipv6Prefix })
}

// nameClasses names those that the file does not. Names leave the process, so they hold no value of a hidden attribute.
func (f *fairness) nameClasses(hidden func(attribute string) bool) {
	for i, m := range f.members {
		if f.classes[i].Name != "" {
			continue
		}
		const roomForNumber = len("... 99")
		base := m.describe(hidden)
		if base == "" || !isPrintable(base) {
			base = fmt.Sprint("class ", i+1)
		} else if len(base) > maxClassName-roomForNumber {
			base = strings.ToValidUTF8(base[:maxClassName-roomForNumber], "") + "..."
		}
		name := base
		for number := 2; slices.ContainsFunc(f.classes, func(c bucket.Class) bool { return c.Name == name }); number++ {
			name = fmt.Sprint(base, " ", number)
		}
		f.classes[i].Name = name
	}
}

func (m membership) describe(hidden func(attribute string) bool) string {
	var clauses []string
	for _, all := range m.match {
		var words []string
		for _, c := range all {
			if hidden(c.name) {
				words = append(words, c.name)
			} else {
				words = append(words, c.name+"="+strings.Join(c.written, ","))
			}
		}
		clauses = append(clauses, strings.Join(words, " "))
	}
	return strings.TrimSpace(m.plan + " " + strings.Join(clauses, " or "))
}
