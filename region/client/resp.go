package client

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

// The agent's limits.
const (
	maxAttributes = 64
	maxValueBytes = 4 << 10
	// maxAttributeBytes leaves room in a 128 KiB request for the framing and a rule's name.
	maxAttributeBytes = 120 << 10
)

var errAmbiguous = errors.New("is given twice")

// validate refuses what the agent would, or would hang up on.
func validate(attributes []string) error {
	if len(attributes)%2 != 0 {
		return fmt.Errorf("attribute %.64q has no value", attributes[len(attributes)-1])
	}
	if len(attributes) > 2*maxAttributes {
		return fmt.Errorf("%d attributes: the limit is %d", len(attributes)/2, maxAttributes)
	}
	size := 0
	for i := 0; i < len(attributes); i += 2 {
		name, value := attributes[i], attributes[i+1]
		for earlier := 0; earlier < i; earlier += 2 {
			if attributes[earlier] == name {
				return fmt.Errorf("attribute %.64q %w", name, errAmbiguous)
			}
		}
		if name == "path" && len(value) > maxValueBytes && !isPlainPath(value) {
			return fmt.Errorf("the path has %d bytes: the limit is %d unless it is already clean", len(value), maxValueBytes)
		}
		size += len(name) + min(len(value), maxValueBytes)
	}
	if size > maxAttributeBytes {
		return fmt.Errorf("the attributes have %d bytes: the limit is %d", size, maxAttributeBytes)
	}
	return nil
}

// isPlainPath reports whether the agent's cleaning would leave a path alone. Shortening
// any other could hide where it leads, as in /padding/../admin.
func isPlainPath(uri string) bool {
	path, _, _ := strings.Cut(uri, "?")
	return len(path) <= keptBytes || !strings.ContainsAny(path, `%\;#`) && !strings.Contains(path, "//") && !strings.Contains(path, "/.")
}

// keptBytes is how much of each end of a long value stays, so that patterns still match it.
const keptBytes = 2000

func shorten(value string) string {
	if len(value) <= maxValueBytes {
		return value
	}
	return fmt.Sprintf("%s~%x~%s", value[:keptBytes], sha256.Sum256([]byte(value)), value[len(value)-keptBytes:])
}

// appendCommand appends a command made of words, then numbers, then attributes.
func appendCommand(dst []byte, words []string, numbers []int64, attributes []string) []byte {
	dst = appendLength(dst, '*', len(words)+len(numbers)+len(attributes))
	for _, word := range words {
		dst = appendBulk(dst, shorten(word))
	}
	for _, number := range numbers {
		var digits [20]byte
		dst = appendBulk(dst, strconv.AppendInt(digits[:0], number, 10))
	}
	for _, text := range attributes {
		dst = appendBulk(dst, shorten(text))
	}
	return dst
}

func appendLength(dst []byte, kind byte, length int) []byte {
	return append(strconv.AppendInt(append(dst, kind), int64(length), 10), "\r\n"...)
}

func appendBulk[Text string | []byte](dst []byte, text Text) []byte {
	return append(append(appendLength(dst, '$', len(text)), text...), "\r\n"...)
}

// A rejection is an error reply. The connection stays usable.
type rejection string

func (r rejection) Error() string { return string(r) }

// Is matches the errors that have a code of their own.
func (r rejection) Is(target error) bool {
	code, _, _ := strings.Cut(string(r), " ")
	return code == "CONFLICT" && target == ErrConflict || code == "OUTAGE" && target == ErrNotRenewed
}

// blamesRequest is false if the agent would refuse any request.
func (r rejection) blamesRequest() bool {
	return !strings.HasPrefix(string(r), "the agent has no rules") && !strings.HasPrefix(string(r), "unknown command")
}

// A replyReader keeps its first error, and reads nothing after it.
type replyReader struct {
	*bufio.Reader
	err error
}

func (r *replyReader) line() []byte {
	if r.err != nil {
		return nil
	}
	var line []byte
	line, r.err = r.ReadSlice('\n')
	if r.err != nil {
		return nil
	}
	return line[:max(0, len(line)-2)]
}

// number reads a line such as ":12" or "*7".
func (r *replyReader) number(kind byte) (n int64) {
	switch line := r.line(); {
	case r.err != nil:
	case len(line) > 0 && line[0] == kind:
		n, r.err = strconv.ParseInt(string(line[1:]), 10, 64)
	case len(line) > 0 && line[0] == '-':
		r.err = rejection(strings.TrimPrefix(string(line[1:]), "ERR "))
	default:
		r.err = fmt.Errorf("unexpected reply %.64q", line)
	}
	return n
}

func (r *replyReader) millis() time.Duration { return time.Duration(r.number(':')) * time.Millisecond }

func (r *replyReader) text() string {
	length := r.number('$')
	if r.err == nil && (length < 0 || length > maxValueBytes) {
		r.err = fmt.Errorf("unexpected reply of %d bytes", length)
	}
	if r.err != nil {
		return ""
	}
	text := make([]byte, length+2)
	_, r.err = io.ReadFull(r, text)
	return string(text[:length])
}

// A grant is the part of a QS.LEASE reply that follows the answer.
type grant struct {
	id, units int64
	ttl       time.Duration
}

// answer reads the reply to a request sent at asked. granted is nil unless that was QS.LEASE.
func (r *replyReader) answer(asked time.Time, granted *grant) (a Answer) {
	spare := r.number('*') - 7
	if granted != nil {
		spare -= 3
	}
	if r.err == nil && !slices.Contains([]int64{0, 2}, spare) {
		r.err = errors.New("unexpected number of fields in a reply")
	}
	a.Allowed, a.Limit, a.Remaining = r.number(':') == 1, r.number(':'), r.number(':')
	a.RetryAfter, a.Reset, a.Rule, a.Reason = r.millis(), r.millis(), r.text(), Reason(r.text())
	a.resetUnix = resetTime(asked, a.Reset)
	if granted != nil {
		*granted = grant{id: r.number(':'), units: r.number(':'), ttl: r.millis()}
	}
	if spare > 0 {
		a.quota, a.windowSeconds = r.number(':'), r.number(':')
		a.concurrent = a.windowSeconds == 0 && a.Limit >= 0
	}
	return a
}
