package catalog

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// maxBatch writes are committed together, and broadcast so that agents need fetch nothing. The rest wait for the next commit.
	maxBatch = 256
	// batchTimeout bounds a commit that others wait for, and that so does not end with its caller.
	batchTimeout = restoreWait + conflictPatience
)

type queuedWrite struct {
	Write
	done chan struct{}
	// err and view are set before done is closed.
	err  error
	view View
}

// Edit makes one write atomically. All that wait on the client's Shared are committed together, in the order
// of their arrival, so writes of one process never conflict with each other.
func (e *Editor) Edit(ctx context.Context, w Write) error {
	s, mine := e.client.Shared, &queuedWrite{Write: w, done: make(chan struct{})}
	s.mu.Lock()
	s.waiting = append(s.waiting, mine)
	s.mu.Unlock()
	for ended := ctx.Done(); ; {
		select {
		case <-mine.done:
			if mine.view.Head.Stamp != 0 {
				e.View = mine.view
			}
			return mine.err
		case <-ended:
			if s.withdraw(mine) {
				return ctx.Err()
			}
			ended = nil // it is being committed, and its Edit may be running
		case s.committing <- struct{}{}:
			if batch := s.takeBatch(mine); len(batch) > 0 {
				e.client.commitBatch(ctx, batch)
			}
			<-s.committing
		}
	}
}

func (s *Shared) withdraw(w *queuedWrite) (wasWaiting bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	before := len(s.waiting)
	s.waiting = slices.DeleteFunc(s.waiting, func(other *queuedWrite) bool { return other == w })
	return len(s.waiting) < before
}

// takeBatch takes none if the caller's own write is done, so that it need not wait for others'.
func (s *Shared) takeBatch(mine *queuedWrite) []*queuedWrite {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.waiting, mine) {
		return nil
	}
	batch := slices.Clone(s.waiting[:min(len(s.waiting), maxBatch)])
	s.waiting = slices.Delete(s.waiting, 0, len(batch))
	return batch
}

func (c *Client) commitBatch(ctx context.Context, batch []*queuedWrite) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), batchTimeout)
	defer cancel()
	writes := make([]Write, len(batch))
	for i, w := range batch {
		writes[i] = w.Write
	}
	var failures map[int]error
	e, err := Open(ctx, c)
	if err == nil {
		failures, err = e.write(ctx, writes, false)
	}
	for i, w := range batch {
		if len(batch) > 1 && errors.As(err, new(FullError)) { // some may fit, and one that removes a client must
			c.commitBatch(ctx, batch[i:i+1])
			continue
		}
		w.err = err
		if err == nil {
			w.view, w.err = e.View, failures[i]
		}
		close(w.done)
	}
}

// backoff returns the longest pause after a conflict. The first attempts need none, as a conflict brings the new
// head. Then it doubles, so that any number of commands spread out until they take turns.
func backoff(attempt int, took time.Duration) time.Duration {
	const eager, longest = 3, 5 * time.Second
	if attempt < eager {
		return 0
	}
	return min(max(took, time.Millisecond)<<min(attempt-eager, 6), longest)
}
