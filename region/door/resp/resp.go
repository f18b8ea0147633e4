// Package resp is the door for Redis clients: the QS commands and
// CL.THROTTLE, pipelined or in a transaction. Give [Handler] to a socket.Server.
package resp

import (
	"bytes"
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
		s.recall(conn.Memo, len(conn.Input()))
		if err := s.pipe.RunNonBlocking(); err == nil {
			conn.Linger()
		}
		conn.Memo = s.memo()
	}
}

// memo is what another agent needs to carry on with the session.
func (s *session) memo() socket.Memo {
	memo := socket.Memo{"queued": int64(s.transaction.commands), "queued_bytes": int64(s.transaction.length)}
	memo.SetFlag("resp3", s.resp3)
	memo.SetFlag("policy", s.withPolicy)
	memo.SetFlag("multi", s.transaction.open)
	memo.SetFlag("aborted", s.transaction.aborted)
	return memo
}

func (s *session) recall(memo socket.Memo, input int) {
	s.resp3, s.withPolicy = memo["resp3"] != 0, memo["policy"] != 0
	s.transaction = transaction{
		open: memo["multi"] != 0, aborted: memo["aborted"] != 0,
		commands: int(memo["queued"]), length: min(max(int(memo["queued_bytes"]), 0), input),
	}
}

type session struct {
	checker     *door.Checker
	throttles   *throttleCache
	pipe        *pipeline.Pipeline[form]
	args        [][]byte
	attributes  []rules.Attribute
	transaction transaction
	resp3       bool
	withPolicy  bool // answers end with the rule's quota and window
}

// Handle runs the first command in input, or queues those of a transaction.
func (s *session) Handle(input []byte) (length int) {
	if s.transaction.open {
		length = s.queue(input)
	} else {
		length = s.runFirst(input)
	}
	if length == 0 || length == len(input) {
		// What points into the input would keep an outgrown buffer alive.
		clear(s.args[:cap(s.args)])
		clear(s.attributes[:cap(s.attributes)])
	}
	s.attributes = s.attributes[:0]
	return length
}

// read puts the first command in s.args, and returns its length. Broken framing ends the connection.
func (s *session) read(input []byte) (length int) {
	var err error
	if s.args, length, err = parse(input, s.args[:0]); err != nil {
		s.reject("ERR Protocol error: " + err.Error())
		s.pipe.End()
	}
	return length
}

func (s *session) runFirst(input []byte) int {
	length := s.read(input)
	if length == 0 || len(s.args) == 0 {
		return length
	}
	c, err := findCommand(s.args)
	if err == nil {
		err = c.run(s, s.args[1:])
	}
	if err != nil {
		s.reject("ERR " + err.Error())
	}
	return length
}

// A command takes from least to most arguments.
type command struct {
	name, synopsis string
	least, most    int
	run            func(s *session, args [][]byte) error
}

// many leaves the bound to the command, which can say more about it.
const many = math.MaxInt

// commands has the busiest first.
var commands = []command{
	{"QS.CHECK", "cost [attribute value ...]", 1, many, (*session).check},
	{"QS.LEASE", "want denied cost [attribute value ...]", 3, many, (*session).lease},
	{"QS.SETTLE", "id used denied", 3, 3, (*session).settle},
	{"QS.HOLD", "id ttl_ms cost [attribute value ...]", 3, many, (*session).hold},
	{"QS.COMMIT", "id cost [attribute value ...]", 2, many, (*session).commit},
	{"QS.RELEASE", "id", 1, 1, (*session).release},
	{"QS.RENEW", "id ttl_ms", 2, 2, (*session).renew},
	{"QS.CHECKWAIT", "wait_ms cost [attribute value ...]", 2, many, (*session).checkWait},
	{"QS.HOLDWAIT", "wait_ms id ttl_ms cost [attribute value ...]", 4, many, (*session).holdWait},
	{"QS.ADJUSTONCE", "id rule delta [attribute value ...]", 3, many, (*session).adjustOnce},
	{"QS.ADJUST", "rule delta [attribute value ...]", 2, many, (*session).adjust},
	{"CL.THROTTLE", "key max_burst count period [quantity]", 4, 5, (*session).throttle},
	{"MULTI", "alone", 0, 0, (*session).multi},
	{"EXEC", "alone", 0, 0, (*session).exec},
	{"DISCARD", "alone", 0, 0, refuse("DISCARD without MULTI")},
	{"PING", "[message]", 0, 1, (*session).echo},
	{"ECHO", "message", 1, 1, (*session).echo},
	{"QUIT", "", 0, many, (*session).quit},
	{"HELLO", "", 0, many, (*session).hello},
	{"AUTH", "", 0, many, refuse(noPasswords)},
	{"SELECT", "0", 1, 1, (*session).selectDatabase},
	{"CLIENT", "", 0, many, (*session).client},
	{"COMMAND", "", 0, many, replyWith("*0\r\n")},
	{"INFO", "", 0, many, replyWith(string(appendBulk(nil, info)))},
	{"CONFIG", "GET name", 2, 2, (*session).config},
}

// findCommand returns the command that words begin with, if the rest are as many as it takes.
func findCommand(words [][]byte) (*command, error) {
	for i := range commands {
		switch c, given := &commands[i], len(words)-1; {
		case !is(words[0], c.name):
		case given < c.least || given > c.most:
			return nil, fmt.Errorf("wrong number of arguments, want %s %s", c.name, c.synopsis)
		default:
			return c, nil
		}
	}
	return nil, fmt.Errorf("unknown command %.64q; the commands are QS.CHECK, QS.ADJUST, QS.LEASE, QS.SETTLE, "+
		"QS.HOLD, QS.COMMIT, QS.RENEW, QS.RELEASE, QS.CHECKWAIT, QS.HOLDWAIT, QS.ADJUSTONCE, CL.THROTTLE and PING", words[0])
}

// is reports whether word is the name, in any letter case. The lengths keep out other letters that fold to ASCII.
func is(word []byte, name string) bool {
	return len(word) == len(name) && (string(word) == name || bytes.EqualFold(word, []byte(name)))
}

func (s *session) reject(message string) {
	s.checker.Reject(door.RESP)
	out := s.pipe.Out()
	*out = appendError(*out, message)
}

func (s *session) check(args [][]byte) error {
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
	return s.call(&door.Call{Op: bucket.OpAdjust, Rule: args[0]}, "delta", args[1:], nil)
}

// maxUnits bounds the counts of requests in a lease: far more than a client can see in its life.
const maxUnits = 1_000_000_000

func (s *session) lease(args [][]byte) error {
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
