package rules

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/quotasync/quotasync/bucket/userfile"
)

// ForwardedFor is the header that names a request's sender, and its client unless the rules name another.
const ForwardedFor = "X-Forwarded-For"

// A Source is a part of an HTTP request that /v1/auth reads an attribute from.
type Source struct {
	Attribute string
	Form      SourceForm
	// Header is empty for a query parameter.
	Header string
	// Key names the cookie or the query parameter.
	Key string
	// From, unless empty, must hold a hop of the request's trusted chain.
	From []netip.Prefix
}

// A SourceForm says how a source's text becomes a value.
type SourceForm uint8

// The forms.
const (
	// FormPlain is a header's whole value.
	FormPlain SourceForm = iota
	// FormCredentials is a scheme and its credentials, as in Authorization.
	FormCredentials
	// FormBearer is the token after the scheme Bearer.
	FormBearer
	FormCookie
	FormQuery
	// FormAddress is a client's address, with or without a port.
	FormAddress
	// FormAddressPort is an address and a port, with no brackets needed round IPv6.
	FormAddressPort
	// FormChain is a list of addresses that each proxy adds to, over any number of lines.
	FormChain
	// FormForwarded is such a list as RFC 7239 writes it.
	FormForwarded
)

// standardSources supply the attributes for which the rules name no source.
var standardSources = []Source{
	{Attribute: "path", Header: "X-Forwarded-Uri"},
	{Attribute: "method", Header: "X-Forwarded-Method"},
	{Attribute: "host", Header: "X-Forwarded-Host"},
	{Attribute: "api_key", Header: "X-API-Key"},
	{Attribute: "api_key", Header: "API-Key"},
}

var (
	sourceKinds  = []string{"header", "bearer", "cookie", "query"}
	sourceFields = append(slices.Clone(sourceKinds), "from")

	headerForm = regexp.MustCompile("^[\\w!#$%&'*+.^`|~-]+$")
)

// Sources returns where /v1/auth finds each attribute, the standard ones included. It leaves out
// ForwardedFor as the source of ip, which is what remains if no other counts.
func (s *Set) Sources() []Source { return s.sources }

func (s Source) equal(other Source) bool {
	return s.Attribute == other.Attribute && s.Form == other.Form && strings.EqualFold(s.Header, other.Header) &&
		s.Key == other.Key && slices.Equal(s.From, other.From)
}

func (s Source) isSecret() bool {
	return s.Form == FormBearer || s.Form == FormCookie || s.Form == FormQuery
}

// A namedSource is one that a file gives.
type namedSource struct {
	Source
	at userfile.Place
}

func (p *parser) headers(n *yaml.Node) {
	for _, entry := range p.pairs(n, "headers") {
		target, named := p.attribute(entry.Key, "headers")
		if !named {
			continue
		}
		p.declare(entry.Key, "headers", target.name)
		items := userfile.OneOrMany(entry.Value)
		if len(items) == 0 {
			p.fail(entry.Value, "headers: %s has an empty list, want at least one source", userfile.Quote(target.name))
		}
		var given []namedSource
		for _, item := range items {
			if source, ok := p.source(target, item); ok {
				given = append(given, namedSource{source, p.at(item)})
			}
		}
		earlier := p.sourcesOf(target.name)
		if len(earlier) == 0 {
			p.sources = append(p.sources, given...)
		} else if !slices.EqualFunc(earlier, given, func(a, b namedSource) bool { return a.equal(b.Source) }) {
			p.fail(entry.Value, "headers: %s already comes from %s, at %s: list its sources in one place",
				userfile.Quote(target.name), earlier[0].Header+earlier[0].Key, earlier[0].at)
		}
	}
}

func (p *parser) sourcesOf(attribute string) (found []namedSource) {
	for _, source := range p.sources {
		if source.Attribute == attribute {
			found = append(found, source)
		}
	}
	return found
}

func (p *parser) source(target attribute, n *yaml.Node) (_ Source, ok bool) {
	f := fields{"header": n}
	if n.Kind == yaml.MappingNode {
		f = p.fields(p.pairs(n, "a source"), sourceFields)
	}
	given := slices.DeleteFunc(slices.Clone(sourceKinds), func(kind string) bool { return f[kind] == nil })
	if len(given) != 1 {
		p.fail(n, "headers: a source of %s needs just one of header, bearer, cookie and query: write several as a list, [{bearer: Authorization}, {query: key}]",
			userfile.Quote(target.name))
		return Source{}, false
	}
	kind := given[0]
	name, ok := p.text(f[kind], "the "+kind+" of "+userfile.Quote(target.name))
	source := Source{Attribute: target.name, Header: name, From: p.networks(f["from"], "from")}
	named := "header"
	switch kind {
	case "header":
		source.Form = formOf(target, name)
	case "bearer":
		source.Form = FormBearer
	case "cookie":
		source.Form, source.Header, source.Key, named = FormCookie, "Cookie", name, kind
	default:
		source.Form, source.Header, source.Key = FormQuery, "", name
	}
	switch {
	case !ok:
	case kind == "query" && strings.ContainsAny(name, "?&=# "):
		p.fail(n, "headers: %s is not a query parameter's name: for ?key=K write {query: key}", userfile.Quote(name))
	case kind != "query" && !headerForm.MatchString(name):
		p.fail(n, "headers: %s is not a %s's name", userfile.Quote(name), named)
	case source.isSecret() && target.kind != plainKind:
		p.fail(n, "headers: %s cannot come from a %s, which the client chooses: name a header that a proxy sets", target.name, kind)
	case f["from"] != nil && len(source.From) == 0:
		p.fail(n, "headers: from is empty, so the source would never count: list addresses or CIDR ranges")
	case f["from"] != nil && strings.EqualFold(source.Header, ForwardedFor):
		p.fail(n, "headers: %s takes no from: list the proxies under trusted_proxies", ForwardedFor)
	default:
		return source, true
	}
	return Source{}, false
}

// formOf tells a header's form by its name.
func formOf(target attribute, header string) SourceForm {
	header = strings.ToLower(header)
	switch {
	case strings.EqualFold(header, ForwardedFor):
		return FormChain
	case target.kind == plainKind && (header == "authorization" || header == "proxy-authorization"):
		return FormCredentials
	case target.kind != ipKind:
		return FormPlain
	case header == "forwarded" || header == "x-forwarded":
		return FormForwarded
	case header == "cloudfront-viewer-address":
		return FormAddressPort
	case strings.HasSuffix(header, "forwarded-for"):
		return FormChain
	}
	return FormAddress
}

func (p *parser) networks(n *yaml.Node, what string) (all []netip.Prefix) {
	for _, item := range userfile.OneOrMany(n) {
		text, ok := p.text(item, what)
		if !ok {
			continue
		}
		network, err := parseNetwork(text)
		if err != nil {
			p.fail(item, "%s: %v", what, err)
		}
		p.reviewNetwork(item, what, text)
		if network.Bits() == 0 {
			p.warn(item, "%s: %s trusts every sender, so a client can choose its own address: list only your proxies' ranges", what, text)
		}
		all = append(all, network)
	}
	return all
}

// linkSources completes the set's sources, once every file has had its say.
func (p *parser) linkSources() {
	for _, source := range p.sources {
		if source.isSecret() {
			p.set.sensitive[source.Attribute] = true
		} else {
			p.set.headers = append(p.set.headers, Header{source.Attribute, source.Header})
		}
		if source.Attribute != "ip" || !strings.EqualFold(source.Header, ForwardedFor) {
			p.set.sources = append(p.set.sources, source.Source)
		}
	}
	for _, standard := range standardSources {
		if len(p.sourcesOf(standard.Attribute)) == 0 {
			p.set.sources = append(p.set.sources, standard)
		}
	}
}
