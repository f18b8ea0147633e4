// Package resp is the door for Redis clients: QS.CHECK, QS.ADJUST, QS.LEASE,
// QS.SETTLE and CL.THROTTLE, pipelined. Give [Handler] to a socket.Server.
package resp

import (
	"errors"
	"fmt"
	"math"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/door"
	"github.com/quotasync/quotasync/region/door/internal/pipeline"
	"github.com/quotasync/quotasync/region/door/socket"
)

// Handler returns the function that serves a RESP connection.
func Handler(checker *door.Checker) func(*socket.Conn) {
	throttles := new(throttleCache)
	return func(conn *socket.Conn) {
		s := &session{checker: checker, throttles: throttles}
		s.pipe = pipeline.New(conn, checker, door.RESP, pipeline.InOrder, s)
		if s.pipe.Run() == nil {
			conn.Linger()
		}
	}
}

type session struct {
	checker    *door.Checker
	throttles  *throttleCache
	pipe       *pipeline.Pipeline[form]
	args       [][]byte
	attributes []rules.Attribute
	resp3      bool
	withPolicy bool // answers end with the rule's quota and window
}

// Handle runs the first command in input.
func (s *session) Handle(input []byte) int {
	args, length, err := parse(input, s.args[:0])
	if err != nil {
		s.reject("ERR Protocol error: " + err.Error())
		s.pipe.End()
	} else if length > 0 && len(args) > 0 {
		if err := s.run(args[0], args[1:]); err != nil {
			s.reject("ERR " + err.Error())
		}
	}
	if length == 0 || length == len(input) {
		// What points into the input would keep an outgrown buffer alive.
		clear(args[:cap(args)])
		clear(s.attributes[:cap(s.attributes)])
	}
	s.args, s.attributes = args, s.attributes[:0]
	return length
}

func (s *session) run(name []byte, args [][]byte) error {
	switch {
	case is(name, "QS.CHECK"):
		return s.check(args)
	case is(name, "QS.LEASE"):
		return s.lease(args)
	case is(name, "QS.SETTLE"):
		return s.settle(args)
	case is(name, "QS.ADJUST"):
		return s.adjust(args)
	case is(name, "CL.THROTTLE"):
		return s.throttle(args)
	}
	return s.converse(name, args)
}

// is reports whether word is the upper-case name, in any letter case.
func is(word []byte, name string) bool {
	if len(word) != len(name) {
		return false
	}
	if string(word) == name {
		return true
	}
	for i, b := range word {
		if b != name[i] && (b < 'a' || b > 'z' || b-'a'+'A' != name[i]) {
			return false
		}
	}
	return true
}

func (s *session) reject(message string) {
	s.checker.Reject(door.RESP)
	out := s.pipe.Out()
	*out = appendError(*out, message)
}

func usage(synopsis string) error {
	return errors.New("wrong number of arguments, want " + synopsis)
}

func (s *session) check(args [][]byte) error {
	if len(args) == 0 {
		return usage("QS.CHECK cost [attribute value ...]")
	}
	if err := s.prepare(args); err != nil {
		return err
	}
	s.pipe.Queue(checkForm)
	return nil
}

// prepare reads "cost [attribute value ...]" into the next check.
func (s *session) prepare(args [][]byte) error {
	cost, err := s.readCharge("cost", args)
	if err != nil {
		return err
	}
	return s.checker.Prepare(s.pipe.Check(), s.attributes, cost)
}

// readCharge returns the amount in args[0], and puts the pairs after it in s.attributes.
func (s *session) readCharge(amountName string, args [][]byte) (bucket.Tokens, error) {
	amount, err := integer(amountName, args[0], -int64(bucket.MaxTokens), int64(bucket.MaxTokens))
	pairs := args[1:]
	switch {
	case err != nil:
		return 0, err
	case len(pairs) > 2*door.MaxAttributes:
		return 0, door.ErrTooManyAttributes
	case len(pairs)%2 != 0:
		return 0, fmt.Errorf("wrong number of arguments: attribute %.64q has no value", pairs[len(pairs)-1])
	}
	for i := 0; i < len(pairs); i += 2 {
		s.attributes = append(s.attributes, rules.Attribute{})
		s.attributes[i/2].Name, s.attributes[i/2].Value = pairs[i], pairs[i+1]
	}
	return bucket.Tokens(amount), nil
}

func (s *session) adjust(args [][]byte) error {
	if len(args) < 2 {
		return usage("QS.ADJUST rule delta [attribute value ...]")
	}
	delta, err := s.readCharge("delta", args[1:])
	if err != nil {
		return err
	}
	if err := s.checker.PrepareAdjust(s.pipe.Check(), args[0], s.attributes, delta); err != nil {
		return err
	}
	s.pipe.Queue(checkForm)
	return nil
}

// maxUnits bounds the counts of requests in a lease: far more than a client can see in its life.
const maxUnits = 1_000_000_000

func (s *session) lease(args [][]byte) error {
	if len(args) < 3 {
		return usage("QS.LEASE want denied cost [attribute value ...]")
	}
	want, wantErr := integer("want", args[0], 1, maxUnits)
	denied, deniedErr := integer("denied", args[1], 0, maxUnits)
	_, costErr := integer("cost", args[2], 1, int64(bucket.MaxTokens)) // a peek or a refund cannot be leased
	if err := errors.Join(wantErr, deniedErr, costErr); err != nil {
		return err
	}
	if err := s.prepare(args[2:]); err != nil {
		return err
	}
	request := &s.pipe.Check().Request
	request.Want, request.Denied = want, denied
	s.pipe.Queue(leaseForm)
	return nil
}

func (s *session) settle(args [][]byte) error {
	if len(args) != 3 {
		return usage("QS.SETTLE id used denied")
	}
	id, idErr := integer("id", args[0], 0, math.MaxInt64)
	used, usedErr := integer("used", args[1], 0, maxUnits)
	denied, deniedErr := integer("denied", args[2], 0, maxUnits)
	if err := errors.Join(idErr, usedErr, deniedErr); err != nil {
		return err
	}
	out := s.pipe.Out()
	*out = appendFlag(*out, s.checker.Settle(uint64(id), used, denied))
	return nil
}
