package usage

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/quotasync/quotasync/sync/wire"
)

// An answer to a selection goes on to another piece until it has this many, or so many bytes.
const (
	followingPieces = 64
	followingBytes  = 128 << 10
)

func (s *store) partsKey(p page) string { return s.key("parts:" + p.name()) }

// expiry is for Redis. The upkeep removes a page sooner, and without blocking Redis as an expiry may.
func (p page) expiry() time.Time { return p.Day.expiry().AddDate(0, 0, 7) }

// A growth is what a write added to a page, and the sizes since then of that and of all its rule's pages, in bytes.
type growth struct{ added, page, rule int64 }

// mergeCells adds cells and their parts to a page or, to fold, drops the given accounts from it for their sealed sums.
func (s *store) mergeCells(ctx context.Context, p page, cells, parts map[string]cell, fold bool) (g growth, err error) {
	if len(cells) == 0 {
		return g, nil
	}
	forms := map[string]bool{}
	for field := range cells {
		forms[formOf(field)] = true
	}
	_, err = s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		pipe.SAdd(ctx, s.key("pages"), p.name())
		pipe.SAdd(ctx, s.formsKey(p), slices.Collect(maps.Keys(forms)))
		return nil
	})
	if err != nil {
		return g, err
	}
	keys := []string{s.pageKey(p), s.key("sizes"), s.partsKey(p), s.formsKey(p)}
	head := []any{p.expiry().Unix(), fold, p.name(), p.Rule}
	args, left := head, len(cells)
	for field, c := range cells {
		args = append(args, field, string(c), string(parts[field]))
		left--
		if left%cellsPerScript == 0 {
			sizes, err := s.cells.Run(ctx, s.client, keys, args...).Int64Slice()
			if err != nil {
				return g, err
			}
			g, args = growth{g.added + sizes[0], sizes[1], sizes[2]}, args[:len(head)]
		}
	}
	return g, nil
}

// readCells reads on in a page, in a step small enough for one message. With wanted, it leaves the other fields out.
func (s *store) readCells(ctx context.Context, p page, cursor uint64, wanted selection) (piece, error) {
	for count := int64(scanCount); ; count /= 4 {
		var scanned *redis.ScanCmd
		var parted *redis.IntCmd
		_, err := s.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			scanned, parted = pipe.HScan(ctx, s.pageKey(p), cursor, "", count), pipe.Exists(ctx, s.partsKey(p))
			return nil
		})
		pairs, next := scanned.Val()
		found := piece{Cursor: next, Page: &p, Cells: make(map[string]cell, len(pairs)/2)}
		for ; len(pairs) >= 2; pairs = pairs[2:] {
			if wanted.wants(pairs[0]) {
				found.Cells[pairs[0]] = cell(pairs[1])
			}
		}
		if err == nil && parted.Val() > 0 {
			err = s.lookUp(ctx, &found, slices.Collect(maps.Keys(found.Cells)))
		}
		if err != nil {
			return piece{}, err
		}
		if count < 4 || found.fits(pieceBytes) {
			return found, s.readClosed(ctx, &found)
		}
	}
}

// fits reports whether the piece's cells take at most so many bytes of JSON, which may spell one in six.
func (p *piece) fits(bytes int) bool {
	plain := 0
	for field, c := range p.Cells {
		plain += 2*len(field) + len(c) + len(p.Parts[field])
	}
	return 6*plain <= bytes || len(wire.EncodeJSON(p)) <= bytes
}

// lookUp reads some cells and their parts at one instant, so that they agree.
func (s *store) lookUp(ctx context.Context, into *piece, fields []string) error {
	if len(fields) == 0 {
		return nil
	}
	var cells, parts *redis.SliceCmd
	_, err := s.client.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		cells, parts = pipe.HMGet(ctx, s.pageKey(*into.Page), fields...), pipe.HMGet(ctx, s.partsKey(*into.Page), fields...)
		return nil
	})
	if err != nil {
		return err
	}
	into.Parts = map[string]cell{}
	for i, field := range fields {
		if text, found := cells.Val()[i].(string); found {
			into.Cells[field] = cell(text)
			text, found = parts.Val()[i].(string)
			if found {
				into.Parts[field] = cell(text)
			}
		}
	}
	return nil
}

// readClosed comes after the cells, as runs are declared closed before any sum stands for them.
func (s *store) readClosed(ctx context.Context, into *piece) (err error) {
	into.Closed, err = s.client.SMembers(ctx, s.closedKey(into.Page.Day)).Result()
	return err
}

// readSelected answers a query that has a selection, for as many of its days as suit one message.
func (s *store) readSelected(ctx context.Context, q *query) (piece, error) {
	var pieces []piece
	p, cursor, later := q.Page, q.Cursor, q.Later
	for size := 0; len(pieces) < followingPieces && size < followingBytes; {
		found, err := s.selectCells(ctx, p, cursor, q)
		if err != nil {
			return piece{}, err
		}
		pieces, size = append(pieces, found), size+len(wire.EncodeJSON(found))
		cursor = found.Cursor
		if cursor == 0 && len(later) == 0 {
			break
		} else if cursor == 0 {
			p.Day, later = later[0], later[1:]
		}
	}
	pieces[0].Following = pieces[1:]
	return pieces[0], nil
}

// selectCells leaves cells out only if it has the forms, which tell a reader what they were like.
func (s *store) selectCells(ctx context.Context, p page, cursor uint64, q *query) (found piece, err error) {
	forms, err := s.readForms(ctx, p)
	if err != nil {
		return found, err
	}
	switch fields, spelt := q.Select.fields(forms, q.Regions); {
	case len(forms) == 0:
		return s.readCells(ctx, p, cursor, nil)
	case spelt:
		found = piece{Page: &p, Cells: map[string]cell{}}
		if err = s.lookUp(ctx, &found, fields); err == nil {
			err = s.readClosed(ctx, &found)
		}
	default:
		found, err = s.readCells(ctx, p, cursor, q.Select)
	}
	found.Forms = forms
	return found, err
}
