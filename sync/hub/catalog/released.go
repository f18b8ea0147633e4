package catalog

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket/rules"
)

const (
	// foldedAtOnce pages are one change, so that a fold which runs out of time keeps most of its work.
	foldedAtOnce = 16
	// foldPatience leaves a request the time to be answered.
	foldPatience = 2 * time.Second
)

func (s *Service) foldForCommand(ctx context.Context) error {
	s.folding.Lock()
	defer s.folding.Unlock()
	return s.foldPlans(ctx)
}

// foldForAgent does its best. The agent checks in again within a second.
func (s *Service) foldForAgent(ctx context.Context, agent Agent) {
	if !s.folding.TryLock() {
		return
	}
	defer s.folding.Unlock()
	if mark, err := s.store.mark(ctx); err == nil && mark != s.folded && !agent.Mark.Supersedes(mark) {
		_ = s.foldPlans(ctx)
	}
}

// foldPlans moves all recent plans into their pages, as an agent or a command of the first release is about to read those.
func (s *Service) foldPlans(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, foldPatience)
	defer cancel()
	head, err := s.store.head(ctx, s.store.redis)
	if err != nil {
		return err
	} else if len(head.pagesWithRecentPlans()) == 0 {
		s.folded = head.Mark
		return nil
	}
	client := s.ownClient()
	view, err := client.View(ctx)
	if err != nil || !view.believed() { // a change would keep agents from putting back what Redis lost
		return err
	}
	e := &Editor{View: view, client: client}
	for pages := range slices.Chunk(view.Head.pagesWithRecentPlans(), foldedAtOnce) {
		if err := e.change(ctx, func() (proposal, error) { return e.foldedPlans(ctx, pages) }); err != nil {
			return fmt.Errorf("recent plans are being written out for an earlier release, so try again: %w", err)
		}
	}
	return nil
}

func (h Head) pagesWithRecentPlans() (pages []int) {
	for page := range rules.PlanPages {
		if _, has := h.Parts[planLayer.recentSlot(page)]; has {
			pages = append(pages, page)
		}
	}
	return pages
}

func (e *Editor) foldedPlans(ctx context.Context, pages []int) (proposal, error) {
	c := proposal{contents: map[string]content{}}
	for _, page := range pages {
		c.read = append(c.read, planLayer.pageSlot(page), planLayer.recentSlot(page))
	}
	loaded, err := e.load(ctx, c.read...)
	for i := 0; err == nil && i < len(c.read); i += 2 {
		page, recent := c.read[i], c.read[i+1]
		c.contents[page], c.contents[recent], err = planLayer.edited(loaded.at(page).content, loaded.at(recent).content, nil, true)
	}
	return c, err
}
