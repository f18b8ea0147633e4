package httpdoor

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/valyala/fasthttp"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region/door"
)

// A parser is borrowed for one look at the input, so a stalled connection holds none.
type parser struct {
	request fasthttp.Request
	reader  *bufio.Reader
	unread  []byte
	starved bool // fasthttp asked for more than has arrived
}

var parsers = sync.Pool{New: func() any { return new(parser) }}

func (p *parser) Read(into []byte) (int, error) {
	p.starved = len(p.unread) == 0
	if p.starved {
		return 0, io.EOF
	}
	n := copy(into, p.unread)
	p.unread = p.unread[n:]
	return n, nil
}

// feed makes input the reader's source. fasthttp wants room for a whole head.
func (p *parser) feed(input []byte, headLength int) *bufio.Reader {
	if p.reader == nil || p.reader.Size() < headLength {
		p.reader = bufio.NewReaderSize(p, max(4<<10, headLength))
	}
	p.reader.Reset(p)
	p.unread, p.starved = input, false
	return p.reader
}

// post answers any request but /v1/auth, and returns its length, or 0 if it is incomplete.
func (s *session) post(input []byte, headLength int) int {
	p := parsers.Get().(*parser)
	defer func() {
		p.request.Reset()
		p.unread = nil
		parsers.Put(p)
	}()
	header := &p.request.Header
	if err := header.Read(p.feed(input[:headLength], headLength)); err != nil {
		s.fail(fasthttp.StatusBadRequest, fmt.Errorf("malformed HTTP: %.200w", err))
		return 0
	}
	awaitsConsent := p.request.MayContinue() // now: reading half a body resets the request
	body, length, err := s.body(p, input, headLength)
	switch {
	case errors.Is(err, errTooLarge):
		s.fail(fasthttp.StatusRequestEntityTooLarge, err)
	case err != nil:
		s.fail(fasthttp.StatusBadRequest, err)
	case length > 0:
		f := form{closing: header.ConnectionClose(), legacy: !header.IsHTTP11(), bodiless: header.IsHead()}
		if headLength <= maxUsualHead && header.ContentLength() > 0 && header.IsPost() && string(header.RequestURI()) == checkPath {
			s.usual = usualCheck{head: append(s.usual.head[:0], input[:headLength]...), length: length, form: f}
		}
		s.route(s.finish(f, length == len(input)), &p.request, body)
	case awaitsConsent && !s.progress.continued:
		s.progress.continued = true
		out := s.pipe.Out()
		*out = append(*out, "HTTP/1.1 100 Continue\r\n\r\n"...)
	}
	return length
}

// body returns the request's body and whole length, which is 0 if it is incomplete.
func (s *session) body(p *parser, input []byte, headLength int) (body []byte, length int, err error) {
	const chunked = -1
	room := door.MaxRequestBytes - headLength
	if size := p.request.Header.ContentLength(); size > room {
		return nil, 0, errTooLarge
	} else if size != chunked {
		s.progress.needed = headLength + max(size, 0)
		if len(input) < s.progress.needed {
			return nil, 0, nil
		}
		return input[headLength:s.progress.needed], s.progress.needed, nil
	}

	input = input[:min(len(input), door.MaxRequestBytes)]
	const parseForms = false
	err = p.request.ContinueReadBody(p.feed(input[headLength:], 0), max(room, 1), parseForms)
	switch {
	case errors.Is(err, fasthttp.ErrBodyTooLarge) || p.starved && len(input) == door.MaxRequestBytes:
		return nil, 0, errTooLarge
	case p.starved:
		return nil, 0, nil
	case err != nil:
		return nil, 0, fmt.Errorf("malformed chunked body: %.200w", err)
	}
	return p.request.Body(), len(input) - len(p.unread) - p.reader.Buffered(), nil
}

func (s *session) route(f form, request *fasthttp.Request, body []byte) {
	path, query, _ := bytes.Cut(request.Header.RequestURI(), []byte("?"))
	f.queried = len(query) > 0
	if !bytes.HasPrefix(path, []byte("/")) {
		path = request.URI().Path()
	}
	extra, op := s.routes[string(path)], slices.IndexFunc(bodies[:], func(b bodyForm) bool { return b.path == string(path) })
	switch {
	case extra != nil:
		s.delegate(f, extra, request, body)
	case op < 0:
		s.reject(f, fasthttp.StatusNotFound, fmt.Errorf("no route %.64q; try POST %s, /v1/adjust, /v1/hold, /v1/commit, /v1/renew or /v1/release, or GET %s", path, checkPath, authPath))
	case !request.Header.IsPost():
		s.reject(f, fasthttp.StatusMethodNotAllowed, fmt.Errorf("%s takes POST, not %.16s", path, request.Header.Method()))
	default:
		s.decide(f, body, bucket.Op(op))
	}
}

// maxUsualHead bounds what a connection keeps of its last check.
const maxUsualHead = 512

// A usualCheck is the last /v1/check of a connection. A client's heads seldom differ, so most need no parsing.
// In the section http of make bench, parsing each costs a tenth of the speed.
type usualCheck struct {
	head   []byte
	length int
	form   form
}

// repeatCheck answers a whole request that has the usual head, and returns its length, or else 0.
func (s *session) repeatCheck(input []byte) int {
	u := &s.usual
	if u.length == 0 || len(input) < u.length || !bytes.HasPrefix(input, u.head) {
		return 0
	}
	s.decide(s.finish(u.form, u.length == len(input)), input[len(u.head):u.length], bucket.OpCheck)
	return u.length
}

func (s *session) decide(f form, body []byte, op bucket.Op) {
	call, err := parseCall(body, op, &bodies[op], s.attributes)
	s.attributes = call.Attributes
	if err == nil {
		err = s.checker.PrepareCall(s.pipe.Check(), &call)
	}
	if err != nil {
		s.reject(f, fasthttp.StatusBadRequest, err)
		return
	}
	s.pipe.Decide(f)
}

func (s *session) delegate(f form, route Route, request *fasthttp.Request, body []byte) {
	if err := s.conn.Flush(); err != nil { // the route may block, and must not hold back earlier replies
		s.pipe.End()
		return
	}
	response := fasthttp.AcquireResponse()
	defer fasthttp.ReleaseResponse(response)
	request.SetBodyRaw(bytes.Clone(body))
	route(request, response)
	response.SkipBody = f.bodiless
	if f.queried {
		response.Header.Set("Warning", queryWarning)
	}
	if f.closing {
		response.SetConnectionClose()
	} else if f.legacy {
		response.Header.Set("Connection", "keep-alive")
	}
	out := s.pipe.Out()
	*out = append(*out, response.String()...)
}
