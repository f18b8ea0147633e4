package engine

import (
	"container/heap"
	"slices"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/sync/wire"
)

// A hold is what this agent knows of an id. The id's home has all of it. The home of one of its
// buckets has only the parts that it keeps, and a later deadline in case the id's home dies.
type hold struct {
	id bucket.ID
	// until is when it expires or, once it has ended, when it is forgotten.
	until bucket.Micros
	// promised is the last deadline that was asked of its parts here, without their grace.
	promised bucket.Micros
	parts    []holdPart
	room     *holdRoom
	tallies  *[]bucket.Tally
	// The rest is as in a wire.Hold.
	remaining           bucket.Tokens
	reset               bucket.Micros
	figures, endFigures uint32
	// index is its place among the deadlines, or -1.
	index int32
	claim uint16
	state wire.HoldState
	marks holdMarks
}

type holdMarks uint8

const (
	// holdUnsaved holds are on the list for the journal.
	holdUnsaved holdMarks = 1 << iota
	// holdGiven marks an ended id that a stopping agent has handed over. It keeps a copy, in case it is the first of its region to return.
	holdGiven
	// holdShared means that two agents have taken its parts, each as the id's home. Neither can then take them back alone.
	holdShared
	// holdLetGo means that its home has ended it without a commit, and only the promised time is awaited.
	holdLetGo
)

// A holdPart is tokens that are set apart in one bucket. Its row is in the table if that is here, and otherwise only has the policy.
type holdPart struct {
	key    string
	row    *row
	tokens bucket.Tokens
	// keeper is the seed of the agent that has them, which a restart does not change, or 0 if it has lost them.
	keeper uint64
}

// noShard marks the row of a bucket that is elsewhere.
const noShard = 255

func partElsewhere(key []byte, policy *bucket.Policy, tokens bucket.Tokens, keeper uint64) holdPart {
	return holdPart{string(key), &row{form: &form{kind: kind{policy: policy}}, shard: noShard}, tokens, keeper}
}

func (p *holdPart) here() bool { return p.row.shard != noShard }

func (h *hold) homed() bool { return h != nil && h.state.Has(wire.Homed) }
func (h *hold) ended() bool { return h != nil && h.state.Has(wire.Ended) }

// settled reports whether a caller has ended it. Mere expiry at one home does not end what another has renewed.
func (h *hold) settled() bool {
	return h.state.Has(wire.Committed | wire.Adjusted | wire.FoundByRelease | wire.Missed)
}

func (h *hold) open() bool { return h.homed() && !h.ended() }

// part returns the hold's part of a bucket, or nil. The hold may be nil.
func (h *hold) part(key []byte) *holdPart {
	if h != nil {
		for i := range h.parts {
			if h.parts[i].key == text(key) {
				return &h.parts[i]
			}
		}
	}
	return nil
}

func (h *hold) keeps(key []byte) bool {
	p := h.part(key)
	return p != nil && p.here()
}

func (h *hold) setPart(part holdPart) {
	if p := h.part(raw(part.key)); p != nil {
		*p = part
	} else {
		h.parts = append(h.parts, part)
	}
}

// A holdTable has the holds that are open and the ids that are remembered. Engine.mu guards it.
//
// It has twice MaxKeys places, and a room may grow only while it is smaller than what is free. So a flood takes at most
// half, and leaves room for any other rule. At its bound a room forgets its oldest ended id, or else refuses new holds.
// Buckets with holds cannot be evicted, and so share MaxKeys among their rules in the same way.
type holdTable struct {
	places    int
	byID      map[bucket.ID]*hold
	deadlines holdHeap
	// rooms are in a list too, so that a replay repeats.
	rooms     []*holdRoom
	roomsByID map[uint64]*holdRoom
	// heldBuckets counts by rule, and allHeldBuckets in all, the buckets in which something is held here.
	heldBuckets    map[string]int
	allHeldBuckets int
	// spareParts is the empty list of the last hold to end.
	spareParts []holdPart
	tracking   bool
	unsaved    []*hold
	// openCount counts the open holds that are homed here. expired and forgotten are running totals.
	openCount          int
	expired, forgotten int64
}

// find returns what is known of an id, or nil.
func (t *holdTable) find(now bucket.Micros, id bucket.ID) *hold {
	h := t.byID[id]
	// One that is just ending has yet to free its parts, and to get its new time.
	if h.ended() && now >= h.until && !slices.ContainsFunc(h.parts, func(p holdPart) bool { return p.here() }) {
		t.remove(h)
		return nil
	}
	return h
}

func (t *holdTable) add(id bucket.ID, rules uint64) *hold {
	r := t.roomsByID[rules]
	if r == nil {
		r = &holdRoom{rules: rules}
		t.rooms, t.roomsByID[rules] = append(t.rooms, r), r
	}
	r.count++
	h := &hold{id: id, room: r, index: -1}
	t.byID[id] = h
	return h
}

// remove is for a hold that keeps nothing here.
func (t *holdTable) remove(h *hold) {
	t.setState(h, 0)
	t.unschedule(h)
	delete(t.byID, h.id)
	h.room.count--
}

func (t *holdTable) setState(h *hold, state wire.HoldState) {
	if h.open() {
		t.openCount--
	}
	h.state, h.marks = state, h.marks&^holdGiven
	if h.open() {
		t.openCount++
	}
}

// schedule gives a hold its time, once it has its state.
func (t *holdTable) schedule(h *hold, until bucket.Micros) {
	h.until = until
	switch {
	case h.ended():
		t.unschedule(h)
		h.room.push(h)
	case h.index < 0:
		heap.Push(&t.deadlines, h)
	default:
		heap.Fix(&t.deadlines, int(h.index))
	}
	t.save(h)
}

func (t *holdTable) unschedule(h *hold) {
	if h.index >= 0 {
		heap.Remove(&t.deadlines, int(h.index))
	}
}

// save queues a hold that has changed, or gone early, for the journal.
func (t *holdTable) save(h *hold) {
	if t.tracking && h.marks&holdUnsaved == 0 {
		h.marks, t.unsaved = h.marks|holdUnsaved, append(t.unsaved, h)
	}
}

// all lists every hold, and may repeat some or list ones that have gone.
func (t *holdTable) all() []*hold {
	all := append(make([]*hold, 0, len(t.byID)), t.deadlines...)
	for _, r := range t.rooms {
		for _, chunk := range r.ended {
			for _, item := range chunk {
				all = append(all, item.hold)
			}
		}
	}
	return all
}

type holdHeap []*hold

func (h holdHeap) Len() int           { return len(h) }
func (h holdHeap) Less(i, j int) bool { return h[i].until < h[j].until }

func (h holdHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].index, h[j].index = int32(i), int32(j)
}

func (h *holdHeap) Push(item any) {
	item.(*hold).index = int32(len(*h))
	*h = append(*h, item.(*hold))
}

func (h *holdHeap) Pop() any {
	last := len(*h) - 1
	(*h)[last].index = -1
	*h = slices.Delete(*h, last, last+1)
	return nil // unschedule has the hold already
}
