package httpdoor

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"slices"
	"strconv"
	"strings"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/door"
)

// A bodyForm lists a route's fields. The first required of them must be given.
type bodyForm struct {
	path     string
	fields   []string
	required int
}

var bodies = [...]bodyForm{
	bucket.OpCheck:   {checkPath, []string{"attributes", "cost", "wait_ms"}, 0},
	bucket.OpHold:    {"/v1/hold", []string{"id", "attributes", "cost", "ttl_ms", "wait_ms"}, 1},
	bucket.OpCommit:  {"/v1/commit", []string{"id", "attributes", "cost"}, 1},
	bucket.OpRenew:   {"/v1/renew", []string{"id", "ttl_ms"}, 1},
	bucket.OpRelease: {"/v1/release", []string{"id"}, 1},
	bucket.OpAdjust:  {"/v1/adjust", []string{"rule", "delta", "attributes", "id"}, 2},
}

// known lists the fields for a message.
func (b *bodyForm) known() string {
	last := len(b.fields) - 1
	if last == 0 {
		return strconv.Quote(b.fields[0])
	}
	return `"` + strings.Join(b.fields[:last], `", "`) + `" and ` + strconv.Quote(b.fields[last])
}

// ParseCheck reads the attributes and cost of a check, for another route that takes them. The attributes may point into body.
func ParseCheck(body []byte) (_ []rules.Attribute, cost bucket.Tokens, _ error) {
	c, err := parseCall(body, bucket.OpCheck, &bodyForm{fields: []string{"attributes", "cost"}}, nil)
	return c.Attributes, c.Amount, err
}

// parseCall reads the body of a POST, into which the call's text points where it can.
// It refuses unknown fields, since a misspelt one would lift every limit unnoticed.
func parseCall(body []byte, op bucket.Op, form *bodyForm, attributes []rules.Attribute) (door.Call, error) {
	c := door.Call{Op: op, Attributes: attributes, Amount: 1}
	if op == bucket.OpHold || op == bucket.OpRenew {
		c.TTL = bucket.DefaultTTL
	}
	j := scanner{text: bytes.TrimPrefix(body, []byte("\ufeff"))}
	j.skip(0)
	if !j.sees("{") {
		return c, fmt.Errorf("the body is not a JSON object; want one with %s", form.known())
	}
	var seen uint
	err := j.object(func(field []byte) (err error) {
		i := slices.IndexFunc(form.fields, func(name string) bool { return name == string(field) })
		if i < 0 {
			return fmt.Errorf("unknown field %.64q; the fields are %s", field, form.known())
		}
		if i >= form.required && j.sees("null") { // how many languages write what is unset
			j.skip(len("null"))
		} else {
			err = readField(&c, &j, form.fields[i])
		}
		if err == nil && seen&(1<<i) != 0 {
			err = errors.New("given twice")
		}
		seen |= 1 << i
		if err != nil {
			return fmt.Errorf("field %q: %w", field, err)
		}
		return nil
	})
	switch missing := bits.TrailingZeros(^seen); {
	case err != nil:
		return c, err
	case j.at < len(j.text):
		return c, j.unexpected("the end of the body")
	case missing < form.required:
		return c, fmt.Errorf("field %q is missing", form.fields[missing])
	}
	return c, nil
}

func readField(c *door.Call, j *scanner, name string) (err error) {
	var millis bucket.Micros
	switch name {
	case "attributes":
		err = readAttributes(c, j)
	case "id":
		if c.ID, err = j.string("a string"); c.ID == nil {
			c.ID = []byte{} // which is refused, and not taken for no id
		}
	case "rule":
		c.Rule, err = j.string("a rule's name as a string")
	case "ttl_ms":
		millis, err = readWhole(j, 1, bucket.MaxTTL/bucket.Millisecond)
		c.TTL = millis * bucket.Millisecond
	case "wait_ms":
		millis, err = readWhole(j, 0, bucket.MaxPatience/bucket.Millisecond)
		c.Patience = millis * bucket.Millisecond
	default:
		c.Amount, err = readWhole(j, -bucket.MaxTokens, bucket.MaxTokens)
	}
	return err
}

func readAttributes(c *door.Call, j *scanner) error {
	if !j.sees("{") {
		return j.unexpected("an object of names and values")
	}
	return j.object(func(name []byte) error {
		if len(c.Attributes) == door.MaxAttributes {
			return door.ErrTooManyAttributes
		}
		value, err := j.scalar()
		if err != nil {
			return fmt.Errorf("attribute %.64q: %w", name, err)
		}
		c.Attributes = append(c.Attributes, rules.Attribute{Name: name, Value: value})
		return nil
	})
}

func readWhole[T ~int64](j *scanner, least, most T) (T, error) {
	text, err := j.number("a whole number")
	if err != nil {
		return 0, err
	}
	// Every number in range is exact as a float, and some encoders write 2 as 2.0.
	n, err := strconv.ParseFloat(string(text), 64)
	if err != nil || n != math.Trunc(n) || n < float64(least) || n > float64(most) {
		return 0, fmt.Errorf("got %.32s, want a whole number from %d to %d", text, least, most)
	}
	return T(n), nil
}
