package httpdoor

import (
	"bytes"
	"encoding/hex"
	"slices"

	"github.com/quotasync/quotasync/bucket/rules"
)

// A connection keeps no more than this of an identity's memory between requests.
const (
	maxKeptLines   = 64
	maxKeptScratch = 4 << 10
)

// An identity turns the headers that a proxy relays into attributes. Reusing one avoids allocation.
type identity struct {
	set        *rules.Set
	attributes []rules.Attribute
	// ambiguous is set if sources give one attribute two values. Whichever we
	// took, the application might take the other, and ours would be a free bucket.
	ambiguous bool
	// hasOrigin and asksMethod note the headers of a CORS preflight.
	hasOrigin, asksMethod bool

	// lines are the headers that some source reads, in order.
	lines []headerLine
	// scratch holds the values that had to be rewritten.
	scratch []byte
}

type headerLine struct{ name, value []byte }

// forget ends a request, and lets go of its input.
func (id *identity) forget() {
	clear(id.lines)
	lines, scratch := id.lines[:0], id.scratch[:0]
	*id = (identity{})
	if cap(lines) <= maxKeptLines && cap(scratch) <= maxKeptScratch {
		id.lines, id.scratch = lines, scratch
	}
}

// note keeps a header if it matters. What it is worth depends on the sender, who may come later.
func (id *identity) note(name, value []byte) {
	id.hasOrigin = id.hasOrigin || is(name, originHeader)
	id.asksMethod = id.asksMethod || is(name, askedMethodHeader)
	wanted, sources := is(name, rules.ForwardedFor), id.set.Sources()
	for i := 0; !wanted && i < len(sources); i++ {
		wanted = is(name, sources[i].Header)
	}
	if wanted {
		id.lines = append(id.lines, headerLine{name, value})
	}
}

// resolve fills in the attributes, once every header is noted.
func (id *identity) resolve() {
	hops := chain{text: id.joined(rules.ForwardedFor), trusted: id.set.TrustedProxies()}
	sources := id.set.Sources()
	for i := range sources {
		if source := &sources[i]; source.Form != rules.FormQuery && hops.vouchesFor(source) {
			id.readHeader(source, len(hops.text) > 0)
		}
	}
	for i := range sources { // the path is known by now
		if source := &sources[i]; source.Form == rules.FormQuery && hops.vouchesFor(source) {
			id.readQuery(source)
		}
	}
	if id.value("ip") == nil {
		id.supply("ip", hops.client())
	}
}

// readHeader passes over an ip that is no address if the request has a sender, whose address is better.
func (id *identity) readHeader(source *rules.Source, hasSender bool) {
	supply := func(value []byte) {
		if source.Attribute != "ip" || !hasSender || rules.ParseAddress(value).IsValid() {
			id.supply(source.Attribute, value)
		}
	}
	list := chain{trusted: id.set.TrustedProxies(), elements: source.Form == rules.FormForwarded}
	if source.Form == rules.FormChain || source.Form == rules.FormForwarded {
		list.text = id.joined(source.Header)
		supply(list.client())
		return
	}
	for _, line := range id.lines {
		if !is(line.name, source.Header) {
			continue
		}
		switch source.Form {
		case rules.FormAddress: // a proxy may have joined two lines
			list.text = line.value
			supply(list.client())
		case rules.FormAddressPort:
			supply(withoutPort(line.value))
		case rules.FormCredentials:
			start := len(id.scratch)
			id.scratch = rules.AppendCredentials(id.scratch, line.value)
			supply(id.scratch[start:])
		case rules.FormBearer:
			if scheme, token := rules.CutScheme(line.value); is(scheme, "Bearer") {
				supply(token)
			}
		case rules.FormCookie:
			id.readCookies(source, line.value)
		default:
			supply(line.value)
		}
	}
}

func (id *identity) readCookies(source *rules.Source, cookies []byte) {
	for cookie := range bytes.SplitSeq(cookies, []byte(";")) {
		if name, value, _ := bytes.Cut(cookie, []byte("=")); string(trim(name)) == source.Key {
			id.supply(source.Attribute, id.decoded(unquote(trim(value)), '+'))
		}
	}
}

// readQuery reads on past a #, since some servers do.
func (id *identity) readQuery(source *rules.Source) {
	_, query, _ := bytes.Cut(id.value("path"), []byte("?"))
	for parameter := range bytes.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == '#' }) {
		name, value, _ := bytes.Cut(parameter, []byte("="))
		kept := len(id.scratch)
		wanted := string(id.decoded(name, ' ')) == source.Key
		id.scratch = id.scratch[:kept]
		if wanted {
			id.supply(source.Attribute, id.decoded(value, ' '))
		}
	}
}

// decoded undoes percent-escapes, as the application will, and reads + as plus. Unlike
// net/url it does not allocate, and it keeps a broken escape, which must still be limited.
func (id *identity) decoded(text []byte, plus byte) []byte {
	start := len(id.scratch)
	for i := 0; i < len(text); i++ {
		b := [1]byte{text[i]}
		if b[0] == '+' {
			b[0] = plus
		} else if b[0] == '%' && i+2 < len(text) {
			decoded, _ := hex.Decode(b[:], text[i+1:i+3]) // on an error b stays as it is
			i += 2 * decoded
		}
		id.scratch = append(id.scratch, b[0])
	}
	return id.scratch[start:]
}

// joined returns a header's lines as one list.
func (id *identity) joined(name string) (list []byte) {
	start := len(id.scratch)
	for _, line := range id.lines {
		switch {
		case !is(line.name, name):
		case list == nil:
			list = line.value
		default:
			if len(id.scratch) == start {
				id.scratch = append(id.scratch, list...)
			}
			id.scratch = append(append(id.scratch, ','), line.value...)
			list = id.scratch[start:]
		}
	}
	return list
}

func (id *identity) supply(name string, value []byte) {
	switch known := id.value(name); {
	case len(value) == 0:
	case known == nil:
		id.attributes = append(id.attributes, rules.Attribute{Name: bytesOf(name), Value: value})
	case !id.set.SameValue(name, known, value):
		id.ambiguous = true
	}
}

func (id *identity) value(name string) []byte {
	if i := slices.IndexFunc(id.attributes, func(a rules.Attribute) bool { return string(a.Name) == name }); i >= 0 {
		return id.attributes[i].Value
	}
	return nil
}

func unquote(text []byte) []byte {
	if len(text) >= 2 && text[0] == '"' && text[len(text)-1] == '"' {
		return text[1 : len(text)-1]
	}
	return text
}
