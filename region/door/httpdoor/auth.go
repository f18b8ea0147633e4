package httpdoor

import (
	"bytes"
	"unsafe"

	"github.com/valyala/fasthttp"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/door"
)

// The headers of a CORS preflight.
const (
	originHeader      = "Origin"
	askedMethodHeader = "Access-Control-Request-Method"
)

// auth answers /v1/auth. last says that no input follows head.
func (s *session) auth(f form, slot door.Slot, head []byte, last bool) {
	set, err := s.checker.Rules()
	id := &s.identity
	id.set, id.attributes = set, s.attributes
	defer id.forget()
	f = s.finish(id.read(f, head), last)
	if err != nil {
		s.reject(f, fasthttp.StatusServiceUnavailable, err)
		return
	}
	id.resolve()
	id.prepare(s.pipe.Check(), 1)
	s.attributes = id.attributes
	s.pipe.Check().TakeSlots(slot)
	s.pipe.Decide(f)
}

// read takes the head that a proxy relays. It refuses nothing.
func (id *identity) read(f form, head []byte) form {
	line, rest, _ := bytes.Cut(head, []byte("\n"))
	f.legacy = bytes.HasSuffix(trim(line), []byte(" HTTP/1.0"))
	keepAlive := !f.legacy
	for len(rest) > 0 {
		line, rest, _ = bytes.Cut(rest, []byte("\n"))
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = trim(value)
		switch {
		case len(value) == 0:
			continue
		case is(name, "Connection"):
			for option := range bytes.SplitSeq(value, []byte(",")) {
				f.closing = f.closing || is(trim(option), "close")
				keepAlive = keepAlive || is(trim(option), "keep-alive")
			}
		case is(name, "Content-Length") && string(value) != "0" || is(name, "Transfer-Encoding"):
			// A proxy may announce the client's body and never send it. Waiting
			// would make it fail open, so answer now and read no further.
			f.closing = true
		}
		if id.set != nil {
			id.note(name, value)
		}
	}
	f.closing = f.closing || !keepAlive
	return f
}

// prepare fills a check, once the identity is resolved.
func (id *identity) prepare(c *door.Check, cost bucket.Tokens) {
	switch {
	case id.ambiguous:
		c.Begin(id.set, id.attributes, cost)
		c.Refuse("", bucket.ReasonMissingAttribute)
	case id.hasOrigin && id.asksMethod && is(id.value("method"), fasthttp.MethodOptions):
		c.PreparePreflight(id.set, id.attributes)
	default:
		c.PrepareRelayed(id.set, id.attributes, cost)
	}
}

// is compares with an ASCII word in any letter case. The lengths keep out other letters that fold to ASCII.
func is(text []byte, want string) bool {
	return len(text) == len(want) && bytes.EqualFold(text, bytesOf(want))
}

const blanks = " \t\r\n"

func trim(text []byte) []byte { return bytes.Trim(text, blanks) }

// bytesOf views a string as bytes, which must not be written.
func bytesOf(text string) []byte { return unsafe.Slice(unsafe.StringData(text), len(text)) }
