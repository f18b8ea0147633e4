package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// readyCommand asks every worker, on duty or not, why it takes no work. One that stands by answers with an error.
	readyCommand = "ready"
	// maxReadyAsks wait for an answer. Beyond them a command says only that nobody answered.
	maxReadyAsks = 64
	// A roll call ends rollCallFor after its first answer, which covers a worker in a far region, or at maxRollCall answers.
	rollCallFor = 500 * time.Millisecond
	maxRollCall = 256
)

type readyRequest struct {
	Header
	// Describe asks for the worker's status too.
	Describe bool `json:"describe,omitempty"`
}

// A Readiness is one worker's answer to readyCommand. Its Error is the excuse of one that stands by.
type Readiness struct {
	Header
	// Status is nil unless it was asked for, and from a worker of an earlier release.
	Status json.RawMessage `json:"status,omitempty"`
}

// Explainer returns the subscription by which a command that no worker took learns the Duty's excuse.
// describe, unless nil, gives the status for a RollCall.
func (e Endpoint) Explainer(prefix wire.Prefix, describe func() json.RawMessage, logger *slog.Logger) Subscription {
	subject := prefix.Admin(readyCommand)
	answer := func(msg *nats.Msg) {
		var asked readyRequest
		if err := Decode(msg.Data, &asked); err != nil {
			e.Tally.BadMessage(logger, subject, err)
			return
		}
		var answer Readiness
		if asked.Describe && describe != nil {
			answer.Status = describe()
		}
		if excuse := e.Duty.Excuse(); excuse != nil {
			answer.Error = excuse.Error()
		}
		_ = msg.Respond(Encode(&answer)) // the command then says only that nobody answered
	}
	return Subscription{Subject: subject, ReplyUnder: prefix.AdminInbox(), Handle: answer, MaxMessages: maxReadyAsks, MaxBytes: maxWaitingBytes}
}

// explain returns the excuse of a worker that stands by, or else unanswered. Earlier releases'
// workers do not answer, and their permissions do not let every role ask.
func (s *Session) explain(ctx context.Context, unanswered error) error {
	ctx, cancel := context.WithTimeout(ctx, ioTimeout)
	defer cancel()
	defer context.AfterFunc(s.mayNotAskWhy, cancel)()
	data, err := request(ctx, s.conn, s.shown, s.prefix.Admin(readyCommand), Encode(new(Header)))
	var answer Header
	if err != nil || Decode(data, &answer) != nil || answer.Error == "" {
		return unanswered
	}
	return fmt.Errorf("no ledger worker can write to Redis; one says: %s", answer.Error)
}

// RollCall asks every worker for its status. Without any answer, the error wraps ErrNoAnswer or [nats.ErrPermissionViolation].
func (s *Session) RollCall(ctx context.Context) (answers []Readiness, _ error) {
	ctx, end := context.WithCancel(ctx)
	defer end()
	defer context.AfterFunc(s.mayNotAskWhy, end)()
	subject := s.prefix.Admin(readyCommand)
	inbox, err := s.conn.SubscribeSync(s.conn.NewInbox())
	if err == nil {
		defer func() { _ = inbox.Unsubscribe() }() // fails only if the connection has gone
		err = s.conn.PublishRequest(subject, inbox.Subject, Encode(&readyRequest{Describe: true}))
	}
	for err == nil && len(answers) < maxRollCall {
		var msg *nats.Msg
		var answer Readiness
		if msg, err = inbox.NextMsgWithContext(ctx); err != nil || Decode(msg.Data, &answer) != nil {
			continue
		}
		answers = append(answers, answer)
		if len(answers) == 1 {
			time.AfterFunc(rollCallFor, end)
		}
	}
	switch {
	case len(answers) > 0:
		return answers, nil
	case s.mayNotAskWhy.Err() != nil:
		return nil, fmt.Errorf("%w for %s", nats.ErrPermissionViolation, subject)
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, context.DeadlineExceeded):
		return nil, fmt.Errorf("%w on %s at %s", ErrNoAnswer, subject, s.shown)
	}
	return nil, fmt.Errorf("ask through NATS at %s: %w", s.shown, err)
}
