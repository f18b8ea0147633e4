package rules

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// A set that passes one of these bounds is refused.
const (
	maxRules      = 10_000
	maxRegions    = 32
	maxWeight     = 1_000_000
	maxNameLength = 128
)

const defaultSensitive = "api_key"

var topFields = []string{"regions", "rules", "sensitive", "lowercase", "trusted_proxies", "headers", "$schema"}

// A parser builds a Set from files.
type parser struct {
	set                *Set
	problems, warnings userfile.Problems
	// file and subject are what is being read, for messages.
	file, subject string
	aliased       int

	// written holds the rules until the top-level fields of every file are known.
	written   []writtenRule
	sources   []namedSource
	drafts    []*draft
	domains   []*domain
	ruleCount int
	hasRules  bool
	regionsAt userfile.Place

	// The rest is kept for warnings. read has the attributes that native rules name.
	declared, replaced    []declaration
	read                  map[string]userfile.Place
	envoyKeys, envoyNames map[string]bool
	aliasedNodes          map[*yaml.Node]bool
}

type writtenRule struct {
	file string
	node *yaml.Node
}

// Parse compiles files into one set. Its error lists every fault, one a line,
// as "file:line: cause". An empty file is a fault, since it may be half-written.
func Parse(files ...File) (*Set, error) {
	if len(files) == 0 {
		return nil, errors.New("no rule file was given")
	}
	p := parseFiles(files...)
	if !p.hasRules && p.problems.Count() == 0 {
		p.problems.Add(userfile.Place{File: p.file}, "there is no `rules` list: to have no rules, write `rules: []`")
	}
	if p.set.sensitive == nil {
		p.set.sensitive = map[string]bool{defaultSensitive: true}
	}
	p.linkSources()
	for _, rule := range p.written {
		p.file = rule.file
		p.rule(rule.node)
	}
	p.link()
	p.linkFair()
	p.set.listed = slices.Clone(p.set.rules)
	p.linkDomains()
	if err := p.problems.Err(); err != nil {
		return nil, err
	}
	p.set.attributes = p.attributesRead()
	p.set.buildIndexes()
	p.review()
	return p.set, nil
}

// parseFiles reads all but the native rules.
func parseFiles(files ...File) *parser {
	p := &parser{
		set:  &Set{byName: map[string]*Rule{}, domains: map[string]*domain{}, overrideTiers: &overrideTiers{}, live: &live{}},
		read: map[string]userfile.Place{}, envoyKeys: map[string]bool{}, envoyNames: map[string]bool{}, aliasedNodes: map[*yaml.Node]bool{},
	}
	digest := sha256.New()
	for _, file := range files {
		digest.Write(binary.BigEndian.AppendUint64(nil, uint64(len(file.Data))))
		digest.Write(file.Data)
		p.set.files = append(p.set.files, File{file.Name, bytes.Clone(file.Data)})
		p.file = file.Name
		for _, root := range p.documents(file.Data) {
			p.document(root)
		}
	}
	p.set.version = hex.EncodeToString(digest.Sum(nil)[:6])
	return p
}

func (p *parser) document(root *yaml.Node) {
	if strings.HasPrefix(root.Value, "//") {
		p.fail(root, "not valid YAML or JSON (%s)", userfile.CommentAdvice)
		return
	}
	if root.Kind != yaml.MappingNode {
		p.fail(root, "the document is %s, want a map with a `rules` list", userfile.Describe(root))
		return
	}
	entries := p.pairs(root, "the document")
	if slices.ContainsFunc(entries, isEnvoyField) {
		p.envoyDocument(root)
		return
	}
	p.reviewAnchors(entries)
	top := p.fields(slices.DeleteFunc(entries, holdsAnchors), topFields)
	p.regions(top["regions"])
	p.headers(top["headers"])
	p.lowercase(top["lowercase"])
	p.set.trustedProxies = append(p.set.trustedProxies, p.networks(top["trusted_proxies"], "trusted_proxies")...)
	if top["sensitive"] != nil && p.set.sensitive == nil {
		p.set.sensitive = map[string]bool{}
	}
	for _, item := range userfile.OneOrMany(top["sensitive"]) {
		if secret, ok := p.attribute(item, "sensitive"); ok {
			p.set.sensitive[secret.name] = true
			p.declare(item, "sensitive", secret.name)
		}
	}
	p.hasRules = p.hasRules || top["rules"] != nil
	for _, item := range p.list(top["rules"], "rules") {
		if p.roomForRule(item) {
			p.written = append(p.written, writtenRule{p.file, item})
		}
	}
}

// roomForRule counts a rule, and reports the first that is one too many.
func (p *parser) roomForRule(n *yaml.Node) bool {
	p.ruleCount++
	if p.ruleCount == maxRules+1 {
		p.fail(n, "a set may have at most %d rules", maxRules)
	}
	return p.ruleCount <= maxRules
}

// holdsAnchors reports whether a top-level entry is there only for aliases to refer to.
func holdsAnchors(entry userfile.Pair) bool {
	name := entry.Key.Value
	if isSetAside(name) {
		return true
	}
	anchored := func(n *yaml.Node) bool { return n.Anchor != "" }
	nearField := slices.ContainsFunc(topFields, func(field string) bool {
		return len(name) < maxNameLength && userfile.EditDistance(strings.ToLower(name), field) <= 2
	})
	return !nearField && (anchored(entry.Value) || slices.ContainsFunc(entry.Value.Content, anchored))
}

// reviewAnchors warns of an entry that was passed over for its anchors, if nothing refers to them.
func (p *parser) reviewAnchors(entries []userfile.Pair) {
	used := func(n *yaml.Node) bool { return p.aliasedNodes[n] }
	for _, entry := range entries {
		name := entry.Key.Value
		if holdsAnchors(entry) && !isSetAside(name) && !used(entry.Value) && !slices.ContainsFunc(entry.Value.Content, used) {
			p.warn(entry.Key, "%s is not a field, and no alias refers to it: merge it into a rule with `<<: *NAME`, or remove it", userfile.Quote(name))
		}
	}
}

func isSetAside(name string) bool {
	return strings.HasPrefix(name, "x-") || strings.HasPrefix(name, ".")
}

func (p *parser) regions(n *yaml.Node) {
	const precision = 10_000
	entries := p.pairs(n, "regions")
	if len(entries) == 0 {
		return
	}
	if len(entries) > maxRegions {
		p.fail(n, "regions lists %d regions, want at most %d", len(entries), maxRegions)
	}
	weights := map[string]int64{}
	var percent, fraction bool
	var total int64
	unit := int64(precision) // shrinks until every weight is a whole number of units
	for _, entry := range entries {
		name, _ := p.text(entry.Key, "a region's name")
		text, ok := p.text(entry.Value, "the weight of region "+userfile.Quote(name))
		if !ok {
			continue
		}
		var weight int64
		if parts := decimalForm.FindStringSubmatch(squeeze(text)); parts != nil {
			weight, _ = scale(parts[1], precision, maxWeight*precision)
			percent, fraction = percent || parts[2] == "%", fraction || parts[2] == "" && weight < precision
		}
		if weight <= 0 || weight > maxWeight*precision {
			p.fail(entry.Value, "the weight of region %s is %s, want a number above 0 and up to %d with at most 4 decimals, such as 60, 60%% or 0.6",
				userfile.Quote(name), userfile.Quote(text), maxWeight)
			return
		}
		total += weight
		for weights[name] = weight; weight%unit != 0; {
			unit /= 100
		}
	}
	if percent && fraction {
		p.fail(n, "regions mixes percentages and fractions: write every weight the same way")
	} else if slack := int64(len(entries)) * precision; percent && (total < 100*precision-slack || total > 100*precision+slack) {
		p.warn(n, "the percentages of regions add up to %g, and count only in proportion: make them add up to 100, or drop the %% signs", float64(total)/precision)
	}
	scaled := map[string]int{}
	for name, weight := range weights {
		if weight/unit > maxWeight {
			p.fail(n, "the weights of regions have too many digits: round them")
		}
		scaled[name] = int(weight / unit)
	}
	if p.set.weights != nil && !maps.Equal(p.set.weights, scaled) {
		p.fail(n, "regions differs from the one at %s: give it once", p.regionsAt)
	}
	p.set.weights, p.regionsAt = scaled, p.at(n)
}
