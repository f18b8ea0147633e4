package events

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/secret"
)

const (
	// lanes is how many attempts a worker makes at once. A lane rests for laneRest after a failure,
	// which bounds the load on a receiver that is in trouble.
	lanes    = 16
	laneRest = 500 * time.Millisecond
	// pollEvery is how often a worker with a free lane looks for events, and rereadEvery how often it reads the secrets.
	pollEvery, rereadEvery = 250 * time.Millisecond, time.Second
	redisTimeout           = 2 * time.Second
)

// A Webhook delivers the log's events to one receiver, at least once each. No report or decision waits for it.
type Webhook struct {
	target *url.URL
	source secret.Source
	client *http.Client
	logger *slog.Logger

	// Only Run uses these.
	keys       secrets
	keysReadAt time.Time
	goneUntil  time.Time
	failing    bus.Episode

	mu                sync.Mutex
	backlog           backlog
	accepted, refused int64
	acceptedAt        time.Time
	// These are how the last attempt, reading of the secrets and call to Redis ended.
	sendErr, keysErr, queueErr error
}

// NewWebhook checks the URL, and reads the secrets. It sends nothing until Run.
func NewWebhook(address string, source secret.Source, logger *slog.Logger) (*Webhook, error) {
	target, err := parseURL(address)
	if err != nil {
		return nil, err
	}
	keys, err := readSecrets(source)
	if err != nil {
		return nil, err
	}
	return &Webhook{target: target, source: source, keys: keys, client: newHTTPClient(), logger: logger}, nil
}

// receiver leaves out the parts of the URL that may be credentials, as a path or a query can be.
func (w *Webhook) receiver() string { return w.target.Scheme + "://" + w.target.Host }

// An attempt is over.
type attempt struct {
	parcel
	retryAfter time.Duration
	err        error
}

// Run delivers until ctx ends. It then gives back the events in hand, for another worker to send at once.
func (w *Webhook) Run(ctx context.Context, log *Log) {
	w.logger.Info("events go to a webhook", "receiver", w.receiver(), "secrets", len(w.keys))
	defer w.client.CloseIdleConnections()
	// A lane sends its attempt before it is free, and all that were sent are taken before it is used again, so none blocks.
	attempts, freed := make(chan attempt, lanes), make(chan struct{}, lanes)
	var sending sync.WaitGroup
	var outcomes []outcome
	poll := time.NewTicker(pollEvery)
	defer poll.Stop()
	for free, turn := lanes, 0; ctx.Err() == nil; turn++ {
		for range len(freed) {
			<-freed
			free++
		}
		for range len(attempts) {
			outcomes = append(outcomes, w.judge(<-attempts))
		}
		w.rereadSecrets()
		wanted := free
		if time.Now().Before(w.goneUntil) {
			wanted = 0
		}
		parcels, recorded := w.exchange(log, outcomes, wanted, turn)
		if recorded { // until then no more are leased, which bounds them
			outcomes = nil
		}
		keys := w.keys
		for _, p := range parcels {
			free--
			sending.Go(func() {
				retryAfter, err := w.send(ctx, keys, p.json)
				attempts <- attempt{p, retryAfter, err}
				if err != nil {
					bus.Pause(ctx, laneRest)
				}
				freed <- struct{}{}
			})
		}
		select {
		case <-freed:
			free++
		case <-poll.C:
		case <-ctx.Done():
		}
	}
	sending.Wait()
	for range len(attempts) {
		outcomes = append(outcomes, w.judge(<-attempts))
	}
	if len(outcomes) > 0 {
		w.exchange(log, outcomes, 0, 0)
	}
}

// exchange outlasts a stop, so that no lease is taken and then not used or given back.
func (w *Webhook) exchange(log *Log, outcomes []outcome, wanted, turn int) (_ []parcel, recorded bool) {
	ctx, cancel := context.WithTimeout(context.Background(), redisTimeout)
	defer cancel()
	parcels, state, err := log.exchange(ctx, outcomes, wanted, turn)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.queueErr = err
	if err == nil {
		w.backlog = state
	}
	return parcels, err == nil
}

// judge counts an attempt, and decides on the next.
func (w *Webhook) judge(a attempt) outcome {
	if errors.Is(a.err, context.Canceled) {
		return outcome{a.lease, 0}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	w.sendErr = a.err
	if a.err == nil {
		w.accepted, w.acceptedAt = w.accepted+1, now
		if w.backlog.waiting <= 1 && w.failing.End() {
			w.logger.Info("the webhook has accepted the events that it had failed", "receiver", w.receiver())
		}
		return outcome{a.lease, bucket.Never}
	}
	w.refused++
	if errors.Is(a.err, errGone) {
		w.goneUntil = now.Add(longestWait)
	}
	if w.failing.Begins(now) {
		w.logger.Warn("an event was not delivered, and will be sent again", "receiver", w.receiver(), "waiting", w.backlog.waiting, "error", a.err)
	}
	return outcome{a.lease, bucket.MicrosOf(retryWait(a.age.Duration(), a.retryAfter, now.Sub(w.acceptedAt) < deadWait))}
}

func (w *Webhook) rereadSecrets() {
	if time.Since(w.keysReadAt) < rereadEvery {
		return
	}
	w.keysReadAt = time.Now()
	keys, err := readSecrets(w.source)
	w.mu.Lock()
	defer w.mu.Unlock()
	if err == nil {
		w.keys = keys
	} else if fmt.Sprint(w.keysErr) != err.Error() {
		w.logger.Error("the webhook's secrets are refused; the last good ones stay in force", "error", err)
	}
	w.keysErr = err
}
