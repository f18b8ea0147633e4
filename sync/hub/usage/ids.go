package usage

import (
	"context"
	"encoding/binary"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// storedIDBytes is about what Redis takes for an id on a shelf that it cannot pack.
	storedIDBytes = 100
	// idWeight is how many times their size a rule's ids count against it: they may take as much as they leave free.
	idWeight = 12
	// sizeSpans is how many spans, back from now, may still have ids.
	sizeSpans = 2 + int64(shelfLife/time.Millisecond)/spanMS
)

func (s *store) shelfKey(f shelf) string {
	return s.key("ids:" + strconv.FormatInt(f.span, 10) + ":" + strconv.Itoa(int(f.index)) + ":" + f.region)
}

func (s *store) idSizesKey(span int64) string {
	return s.key("id-sizes:" + strconv.FormatInt(span, 10))
}

func (w *win) pack() []byte {
	packed := binary.BigEndian.AppendUint64(nil, uint64(w.atMS))[2:]
	packed = binary.BigEndian.AppendUint32(packed, w.token)
	lengthAndKind := uint32(len(w.tallies)) << 8
	if w.provisional {
		lengthAndKind |= 1
	}
	return append(binary.BigEndian.AppendUint32(packed, lengthAndKind), w.tallies...)
}

func (s *store) rule(ctx context.Context, pleas []plea) ([]ruling, error) {
	keys, args := []string{}, []any{idMemoryMS, shelfLife.Milliseconds()}
	for i := range pleas {
		p := &pleas[i]
		keys, args = append(keys, s.shelfKey(p.shelves[0]), s.shelfKey(p.shelves[1])), append(args, p.field, p.pack(), p.roomless)
	}
	answers, err := s.ids.Run(ctx, s.client, keys, args...).StringSlice()
	rulings := make([]ruling, len(answers))
	for i, answer := range answers {
		rulings[i] = ruling{answer[0], answer[1:]}
	}
	return rulings, err
}

// judge answers a batch's claims.
func (s *Server) judge(ctx context.Context, b *batch, answer *ack) error {
	pleas, wanted := b.Claims.pleas(b.Run), make([]int64, len(b.Claims.Rules))
	for i, rule := range b.Claims.Rule {
		wanted[rule] += storedIDBytes + int64(len(pleas[i].tallies))
	}
	roomless, err := s.reserve(ctx, b.Claims.Rules, wanted)
	if err != nil {
		return err
	}
	for i, rule := range b.Claims.Rule {
		pleas[i].roomless = roomless[rule]
	}
	return answer.judge(pleas, func(some []plea) ([]ruling, error) { return s.store.rule(ctx, some) })
}

// reserve counts bytes of ids against each rule that has room for them. A repeat counts again, which errs on the safe side.
func (s *Server) reserve(ctx context.Context, rules []string, wanted []int64) (roomless []bool, err error) {
	roomless = make([]bool, len(rules))
	if s.Memory == nil || len(rules) == 0 {
		return roomless, nil
	}
	span := time.Now().UnixMilli() / spanMS
	sizes, err := s.store.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for age := range sizeSpans {
			pipe.HMGet(ctx, s.store.idSizesKey(span-age), rules...)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	_, err = s.store.client.TxPipelined(ctx, func(pipe redis.Pipeliner) error {
		for i, rule := range rules {
			var held int64
			for _, size := range sizes {
				text, _ := size.(*redis.SliceCmd).Val()[i].(string)
				bytes, _ := strconv.ParseInt(text, 10, 64) // absent is 0
				held += bytes
			}
			roomless[i] = !s.Memory.MayGrow(idWeight*(held+wanted[i]), wanted[i])
			if !roomless[i] {
				pipe.HIncrBy(ctx, s.store.idSizesKey(span), rule, wanted[i])
			}
		}
		pipe.PExpire(ctx, s.store.idSizesKey(span), time.Duration(sizeSpans*spanMS)*time.Millisecond)
		return nil
	})
	return roomless, err
}
