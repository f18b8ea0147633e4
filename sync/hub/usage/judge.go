package usage

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	idBytes    = len(bucket.ID{})
	idMemoryMS = int64(bucket.IDMemory / bucket.Millisecond)
	// maxDelay is how late a claim may reach the ledger, and still meet every other that could be its repeat.
	maxDelay = time.Hour
	// shelfLife is how long a shelf outlasts its last write.
	shelfLife = maxDelay + time.Duration(idMemoryMS)*time.Millisecond
	// spanMS is the time whose claims share shelves. All that is within IDMemory of a claim is then in two spans.
	spanMS = 2 * idMemoryMS
	// shelvesPerSpan keeps each hash small enough for Redis to pack it, and to expire it without a pause.
	shelvesPerSpan = 4096
	// claimsPerScript bounds how long one script keeps Redis from other work.
	claimsPerScript = 250
	// refundBytes bounds the refunds in an acknowledgement. Further claims are left for the next batch.
	refundBytes = 256 << 10
)

// A shelf holds some of the ids that a region billed in a span of time.
type shelf struct {
	region string
	span   int64
	index  uint16
}

// A win is a claim as the ledger keeps it. lua/usage/ids.lua describes it, and how claims are judged.
type win struct {
	atMS        int64
	token       uint32
	provisional bool
	tallies     string
}

// A plea is a claim that is ready to be judged.
type plea struct {
	win
	// shelves are its own, and the other that may have its id. field is the id as they spell it.
	shelves [2]shelf
	field   string
	// roomless means that it may not be stored, unless it replaces a provisional claim.
	roomless bool
}

// A ruling is a verdict, and the tallies that a commit is to refund.
type ruling struct {
	verdict byte
	refund  string
}

func (l *claimList) valid() bool {
	return len(l.IDs) == idBytes*len(l.AtMS) && len(l.Rule) == len(l.AtMS) &&
		!slices.ContainsFunc(l.Rule, func(i int) bool { return i < 0 || i >= len(l.Rules) }) &&
		!slices.ContainsFunc(l.AtMS, func(ms int64) bool { return ms < 0 || ms >= 1<<48 })
}

func (l *claimList) pleas(run Run) []plea {
	const mixer = 0x9E3779B97F4A7C15
	pleas := make([]plea, len(l.AtMS))
	for i, atMS := range l.AtMS {
		id := l.IDs[i*idBytes:][:idBytes]
		own := shelf{run.Region, atMS / spanMS, binary.BigEndian.Uint16(id) % shelvesPerSpan}
		other := own
		other.span++
		if atMS%spanMS < idMemoryMS {
			other.span = own.span - 1
		}
		token := uint32(uint64(run.Boot)*mixer>>32) + uint32(l.First) + uint32(i)
		pleas[i] = plea{win: win{atMS: atMS, token: token}, shelves: [2]shelf{own, other}, field: string(id[4:])}
		if estimates, provisional := l.Provisional[i]; provisional {
			pleas[i].provisional, pleas[i].tallies = true, string(wire.EncodeJSON(estimates))
		}
	}
	return pleas
}

// judge gives an acknowledgement the verdicts on as many pleas as it has room for.
func (a *ack) judge(pleas []plea, rule func([]plea) ([]ruling, error)) error {
	var verdicts []byte
	a.Refunds = map[int][]estimate{}
	for size := 0; len(verdicts) < len(pleas) && size < refundBytes; {
		rest := pleas[len(verdicts):]
		rulings, err := rule(rest[:min(len(rest), claimsPerScript)])
		if err != nil {
			return err
		}
		for ; len(rulings) > 0 && size < refundBytes; rulings = rulings[1:] {
			if refund := rulings[0].refund; refund != "" {
				var estimates []estimate
				if err := json.Unmarshal([]byte(refund), &estimates); err != nil {
					return fmt.Errorf("read a provisional charge: %w", err)
				}
				a.Refunds[len(verdicts)], size = estimates, size+len(refund)
			}
			verdicts = append(verdicts, rulings[0].verdict)
		}
	}
	a.Verdicts = string(verdicts)
	return nil
}
