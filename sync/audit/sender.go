package audit

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/quotasync/quotasync/sync/bus"
)

const (
	// ackWait is how long JetStream has to confirm a batch before it is sent again.
	ackWait = 3 * time.Second
	// Attempts are from firstPause to longestPause apart.
	firstPause, longestPause = 20 * time.Millisecond, 500 * time.Millisecond
)

var errNoStream = errors.New("no stream takes the batches: turn JetStream on, and run 'quotasync audit setup'")

// A sender chains batches and stores them, each only once the one before is confirmed.
type sender struct {
	link    *bus.Bus
	subject string
	backlog *backlog
	logger  *slog.Logger

	// next is the header of the next batch.
	next header
	// last is the stream's sequence of the last message on subject. JetStream takes a batch only if
	// we name it, so a retry is never stored twice, however late it comes.
	last uint64

	stored, failures  atomic.Int64
	failing, dropping bus.Episode
}

// run sends until packed is closed and the backlog is empty, or until ctx ends. The first batch goes
// even if empty, so that an idle run is known, and a missing stream is reported at once.
func (s *sender) run(ctx context.Context, packed <-chan struct{}) {
	for ending := false; ; {
		blocks, gap, more := s.backlog.take()
		h := s.next
		h.Gap, h.Final = gap, ending && !more
		for _, b := range blocks {
			h.Decisions.merge(b.decisions)
		}
		if len(blocks) > 0 || gap.Count > 0 || h.Final || h.Number == 1 {
			if !s.send(ctx, h, blocks) {
				<-packed
				_, untold, _ := s.backlog.stats()
				s.logger.Warn("stopping before the audit trail is stored; its chain stays open",
					"run", h.Run, "decisions_lost", untold+h.Decisions.Count+gap.Count)
				return
			}
		}
		if h.Final {
			s.logger.Info("audit trail closed", "run", h.Run, "batches", h.Number, "hash", s.next.Previous)
			return
		}
		if !more && !ending {
			select {
			case <-s.backlog.ready:
			case <-packed:
				ending = true
			}
		}
	}
}

// send stores a batch, and reports false if ctx ends first.
func (s *sender) send(ctx context.Context, h header, blocks []block) bool {
	if h.Gap.Count > 0 && s.dropping.Begins(time.Now()) {
		s.logger.Warn("the audit trail has a gap, as decisions came faster than they could be stored", "decisions", h.Gap.Count)
	}
	data, hash := seal(h, blocks)
	inDoubt := false
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		err := s.publish(ctx, data, &inDoubt)
		if err == nil {
			break
		}
		// The bus logs a link that is down, and a first batch always finds it so.
		if down := errors.Is(err, bus.ErrDown); !down && ctx.Err() == nil {
			s.failures.Add(1)
			if s.failing.Begins(time.Now()) {
				s.logger.Warn("the audit trail cannot be stored; retrying", "subject", s.subject, "error", err)
			}
		}
		if !bus.Pause(ctx, pause) {
			return false
		}
	}
	if s.failing.End() {
		s.logger.Info("the audit trail is being stored again")
	}
	s.stored.Add(h.Decisions.Count)
	s.next.Number, s.next.Previous, s.next.After = h.Number+1, hash, s.last
	return true
}

// publish makes one attempt. inDoubt says that an earlier one may have been stored without our hearing of it.
func (s *sender) publish(ctx context.Context, data []byte, inDoubt *bool) error {
	conn := s.link.Conn()
	if conn == nil {
		return bus.ErrDown
	}
	ctx, cancel := context.WithTimeout(ctx, ackWait)
	defer cancel()
	message := nats.NewMsg(s.subject)
	message.Data = data
	message.Header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(s.last, 10))
	reply, err := conn.RequestMsgWithContext(ctx, message)
	if errors.Is(err, nats.ErrNoResponders) {
		return errNoStream
	}
	var ack struct {
		Sequence uint64              `json:"seq"`
		Error    *jetstream.APIError `json:"error"`
	}
	if err == nil {
		err = json.Unmarshal(reply.Data, &ack)
	}
	switch {
	case err != nil:
		*inDoubt = true
		return fmt.Errorf("JetStream did not confirm a batch: %w", err)
	case ack.Error == nil && ack.Sequence > 0:
		s.last = ack.Sequence
		return nil
	case ack.Error == nil:
		return fmt.Errorf("something other than JetStream answered: %.64q", reply.Data)
	}
	actual, err := strconv.ParseUint(strings.TrimPrefix(ack.Error.Description, "wrong last sequence: "), 10, 64)
	if ack.Error.ErrorCode != jetstream.JSErrCodeStreamWrongLastSequence || err != nil {
		*inDoubt = true // a cluster may yet agree on it
		return ack.Error
	}
	stored := *inDoubt && actual > s.last
	s.last = actual
	if stored {
		return nil
	}
	// The batch before has aged out, or the stream is a new one.
	return s.publish(ctx, data, inDoubt)
}
