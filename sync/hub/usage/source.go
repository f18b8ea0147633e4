package usage

import (
	"cmp"
	"context"
	"maps"

	"github.com/quotasync/quotasync/sync/bus"
)

// A source answers queries. It is the store's read, or a worker's over NATS.
type source func(context.Context, *query) (piece, error)

func remote(ask bus.Ask) source {
	return func(ctx context.Context, q *query) (piece, error) { return bus.Call[piece](ctx, ask, readCommand, q) }
}

// each visits every piece that a query asks for. An item may be in more than one.
func (read source) each(ctx context.Context, q query, visit func(piece) error) error {
	for {
		p, err := read(ctx, &q)
		if err != nil {
			return err
		}
		q.Cursor, p.Cursor = p.Cursor, 0
		if err := visit(p); err != nil || q.Cursor == 0 {
			return err
		}
	}
}

func (read source) marks(ctx context.Context) (*marks, error) {
	p, err := read(ctx, &query{Kind: "marks"})
	return cmp.Or(p.Marks, new(marks)), err
}

func (read source) runs(ctx context.Context) (map[string]standing, error) {
	runs := map[string]standing{}
	return runs, read.each(ctx, query{Kind: "runs"}, func(found piece) error {
		maps.Copy(runs, found.Runs)
		return nil
	})
}

func (read source) pages(ctx context.Context) (map[page]bool, error) {
	pages := map[page]bool{}
	return pages, read.each(ctx, query{Kind: "pages"}, func(found piece) error {
		for _, p := range found.Pages {
			pages[p] = true
		}
		return nil
	})
}
