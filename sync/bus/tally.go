package bus

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
)

// ErrBadMessage matches the errors that Bad has marked.
var ErrBadMessage = errors.New("bad message")

type badMessage struct{ error }

func (badMessage) Is(target error) bool { return target == ErrBadMessage }
func (b badMessage) Unwrap() error      { return b.error }

// Bad marks an error as the fault of a message: one that is malformed, forged or of an unknown version.
func Bad(err error) error {
	if err == nil {
		return nil
	}
	return badMessage{err}
}

// OnlyBad returns err if Bad has marked it, and otherwise nil.
func OnlyBad(err error) error {
	if errors.Is(err, ErrBadMessage) {
		return err
	}
	return nil
}

// A cause is why NATS and a client turned each other down.
type cause int

const (
	causeCredentials cause = iota
	causeTLS
	causePermission
	causes
)

var refusalTexts = [causes]struct{ label, message string }{
	causeCredentials: {"credentials", "NATS refused the credentials; retrying"},
	causeTLS:         {"tls", "no TLS connection to NATS; check --nats-ca-file and the client certificate"},
	causePermission:  {"permission", "NATS refused a subject; check this user's permissions, and that they have this --prefix"},
}

func causeOf(err error) (_ cause, refusal bool) {
	text := strings.ToLower(fmt.Sprint(err))
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		return causePermission, true
	case strings.Contains(text, nats.AUTHORIZATION_ERR), strings.Contains(text, "authentication expired"), strings.Contains(text, "authentication revoked"):
		return causeCredentials, true
	case strings.Contains(text, "tls: "), errors.Is(err, nats.ErrSecureConnWanted), errors.Is(err, nats.ErrSecureConnRequired):
		return causeTLS, true
	}
	return 0, false
}

// A Tally counts and logs what one process refuses on NATS, and what NATS refuses it. It is safe for
// concurrent use. The zero Tally is ready, and a nil one only logs.
type Tally struct {
	badMessages atomic.Int64
	refusals    [causes]atomic.Int64

	// told has an *Episode for each subscription's subject.
	told        sync.Map
	toldRefusal [causes]Episode
	// standing has a datedRefusal for each refusalSlot.
	standing sync.Map
}

// uncounted keeps down the log of those who have no Tally.
var uncounted Tally

func (t *Tally) orUncounted() *Tally {
	if t == nil {
		return &uncounted
	}
	return t
}

// BadMessage notes a message that was refused. subject is its subscription's, so that a sender cannot choose it.
func (t *Tally) BadMessage(logger *slog.Logger, subject string, why error) {
	t = t.orUncounted()
	t.CountBadMessage()
	if episode, _ := t.told.LoadOrStore(subject, new(Episode)); episode.(*Episode).Begins(time.Now()) {
		logger.Warn("refused a message", "subject", subject, "error", fmt.Sprintf("%.300s", why))
	}
}

// CountBadMessage is BadMessage for a caller that logs it itself.
func (t *Tally) CountBadMessage() { t.orUncounted().badMessages.Add(1) }

// BadMessages returns how many were refused.
func (t *Tally) BadMessages() int64 { return t.orUncounted().badMessages.Load() }

// noteRefusal reports whether err is one.
func (t *Tally) noteRefusal(logger *slog.Logger, err error) bool {
	cause, refusal := causeOf(err)
	t = t.orUncounted()
	if refusal {
		t.refusals[cause].Add(1)
		if t.toldRefusal[cause].Begins(time.Now()) {
			logger.Warn(refusalTexts[cause].message, "error", err)
		}
	}
	return refusal
}

var (
	badMessagesDesc = prometheus.NewDesc("quotasync_nats_bad_messages_total", "Messages from NATS that were malformed, forged or of an unknown version.", nil, nil)
	refusalsDesc    = prometheus.NewDesc("quotasync_nats_refusals_total", "Connections to NATS that failed for credentials or TLS, and subjects that it did not permit.", []string{"cause"}, nil)
)

// Describe implements prometheus.Collector.
func (t *Tally) Describe(out chan<- *prometheus.Desc) {
	out <- badMessagesDesc
	out <- refusalsDesc
}

// Collect implements prometheus.Collector.
func (t *Tally) Collect(out chan<- prometheus.Metric) {
	t = t.orUncounted()
	out <- prometheus.MustNewConstMetric(badMessagesDesc, prometheus.CounterValue, float64(t.BadMessages()))
	for cause, text := range refusalTexts {
		out <- prometheus.MustNewConstMetric(refusalsDesc, prometheus.CounterValue, float64(t.refusals[cause].Load()), text.label)
	}
}
