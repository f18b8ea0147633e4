package httpdoor

import (
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/door"
)

// A Relay prepares checks as /v1/auth does, for requests that come from no socket. Reusing one avoids allocation.
type Relay struct{ identity identity }

// Prepare fills c from a request's headers, and from the attributes that are known without them.
// Defaults count where neither gives a value. The check's attributes are valid until the next call.
func (r *Relay) Prepare(c *door.Check, set *rules.Set, known, headers, defaults []rules.Attribute, cost bucket.Tokens) {
	id := &r.identity
	spare := id.attributes[:0]
	id.forget()
	id.set, id.attributes = set, slices.Insert(spare, 0, known...)
	for _, header := range headers {
		id.note(header.Name, header.Value)
	}
	id.resolve()
	for _, a := range defaults {
		if id.value(string(a.Name)) == nil {
			id.attributes = append(id.attributes, a)
		}
	}
	id.prepare(c, cost)
}

// HeadersRead names the headers that bear on a request under a set. A name may come twice.
func HeadersRead(set *rules.Set) []string {
	names := []string{rules.ForwardedFor, originHeader, askedMethodHeader}
	for _, source := range set.Sources() {
		if source.Header != "" {
			names = append(names, source.Header)
		}
	}
	return names
}
