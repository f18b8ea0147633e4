package usage

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/wire"
)

// Export emits all usage, as pieces for [Import]. Their order matters.
func Export(ctx context.Context, ask bus.Ask, emit func(json.RawMessage) error) error {
	// What vouches for the totals is read before them and restored after them.
	var vouchers []piece
	ledger := remote(ask)
	for _, kind := range []string{"marks", "runs"} {
		if err := ledger.each(ctx, query{Kind: kind}, func(p piece) error { vouchers = append(vouchers, p); return nil }); err != nil {
			return err
		}
	}
	pages, err := ledger.pages(ctx)
	if err != nil {
		return err
	}
	for p := range pages {
		if err := ledger.each(ctx, query{Kind: "cells", Page: p}, func(p piece) error { return emit(wire.EncodeJSON(p)) }); err != nil {
			return err
		}
	}
	for _, p := range vouchers {
		if err := emit(wire.EncodeJSON(p)); err != nil {
			return err
		}
	}
	return nil
}

// Import merges a piece from [Export] into a ledger, which may be in use and may have it already.
func Import(ctx context.Context, ask bus.Ask, exported json.RawMessage) error {
	var p piece
	if err := bus.Decode(exported, &p); err != nil {
		return fmt.Errorf("read a piece of usage: %w", err)
	}
	_, err := bus.Call[piece](ctx, ask, importCommand, &p)
	return err
}

// Dismiss stops periods from waiting for a run that will never report again.
func Dismiss(ctx context.Context, ask bus.Ask, run string) error {
	_, err := bus.Call[piece](ctx, ask, dismissCommand, &query{Run: run})
	return err
}
