package control

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"time"

	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/hub/catalog"
	"github.com/quotasync/quotasync/sync/hub/ledger"
)

// A Survey is what a hub tells a viewer of itself and its agents. Either half may fail alone.
type Survey struct {
	// Workers are those that answered, on duty or not. One of an earlier release says only whether it stands by.
	Workers    []hub.Status
	WorkersErr error
	// Roster is nil after a RosterErr. Skew is that of Redis's clock against this host's.
	Roster    *catalog.View
	Skew      ledger.Skew
	RosterErr error
}

// Survey asks every worker for its status, and one for the roster. It changes nothing, and ends with ctx.
func (s *Session) Survey(ctx context.Context) (survey Survey) {
	var asking sync.WaitGroup
	asking.Go(func() { survey.Workers, survey.WorkersErr = s.workers(ctx) })
	asked := time.Now()
	view, err := s.client.View(ctx)
	survey.RosterErr = err
	if err == nil {
		survey.Roster, survey.Skew = &view, ledger.SkewOf(view.Now, asked, time.Now())
	}
	asking.Wait()
	return survey
}

func (s *Session) workers(ctx context.Context) ([]hub.Status, error) {
	answers, err := s.conn.RollCall(ctx)
	workers := make([]hub.Status, len(answers))
	for i, answer := range answers {
		if answer.Status != nil {
			if err := json.Unmarshal(answer.Status, &workers[i]); err != nil {
				return nil, fmt.Errorf("read a worker's status: %w", err)
			}
		} else if answer.Error != "" {
			workers[i].Standby, workers[i].Degraded = true, []string{answer.Error}
		}
	}
	return workers, err
}
