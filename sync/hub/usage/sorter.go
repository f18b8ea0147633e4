package usage

import (
	"bytes"
	"encoding/binary"
	"slices"
	"sort"

	"github.com/klauspost/compress/s2"
)

const (
	// sortBytes of entries are sorted in memory, and then spooled as one stretch.
	sortBytes = 8 << 20
	// blockBytes of a stretch are compressed together. A walk holds one block of each stretch.
	blockBytes = 16 << 10
)

// A sorter is an external merge sort of keys with values. Of entries that have the same key it keeps one.
type sorter struct {
	spool
	limit int
	// entries have yet to be sorted. Each begins at one of starts.
	entries   []byte
	starts    []uint32
	stretches [][]block
}

type block struct {
	first string
	stowed
}

// appendField and cutField code bytes with their length.
func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func cutField(data []byte) (field, rest []byte) {
	length, n := binary.Uvarint(data)
	return data[n:][:length], data[n:][length:]
}

func (s *sorter) add(key, value []byte) error {
	s.starts = append(s.starts, uint32(len(s.entries)))
	s.entries = appendField(appendField(s.entries, key), value)
	if len(s.entries) < s.limit {
		return nil
	}
	return s.spill()
}

// finish must come between the last add and the first walk.
func (s *sorter) finish() error {
	err := s.spill()
	s.entries, s.starts = nil, nil
	return err
}

func (s *sorter) spill() error {
	slices.SortFunc(s.starts, func(a, b uint32) int {
		first, _ := cutField(s.entries[a:])
		second, _ := cutField(s.entries[b:])
		return bytes.Compare(first, second)
	})
	var stretch []block
	var plain, packed []byte
	for i, start := range s.starts {
		key, rest := cutField(s.entries[start:])
		value, _ := cutField(rest)
		plain = appendField(appendField(plain, key), value)
		if len(plain) < blockBytes && i < len(s.starts)-1 {
			continue
		}
		packed = s2.Encode(packed[:cap(packed)], plain)
		place, err := s.put(packed)
		if err != nil {
			return err
		}
		first, _ := cutField(plain)
		stretch, plain = append(stretch, block{string(first), place}), plain[:0]
	}
	if len(stretch) > 0 {
		s.stretches = append(s.stretches, stretch)
	}
	s.entries, s.starts = s.entries[:0], s.starts[:0]
	return nil
}

// A head is the next entry of a stretch.
type head struct {
	key, value   []byte
	plain, later []byte
	blocks       []block
}

// advance moves a head to its next entry, and puts it in its place among the others. It leaves out one that has no more.
func (s *sorter) advance(h *head, others []*head) ([]*head, error) {
	if len(h.later) == 0 {
		if len(h.blocks) == 0 {
			return others, nil
		}
		packed, err := s.get(h.blocks[0].stowed)
		if err == nil {
			h.plain, err = s2.Decode(h.plain[:cap(h.plain)], packed)
		}
		if err != nil {
			return nil, err
		}
		h.later, h.blocks = h.plain, h.blocks[1:]
	}
	h.key, h.later = cutField(h.later)
	h.value, h.later = cutField(h.later)
	place, _ := slices.BinarySearchFunc(others, h, func(a, b *head) int { return bytes.Compare(a.key, b.key) })
	return slices.Insert(others, place, h), nil
}

// walk visits the entries from a key on, in order, until visit returns false. What it is given is good only meanwhile.
func (s *sorter) walk(from []byte, visit func(key, value []byte) bool) (err error) {
	var heads []*head // in the order of their keys
	for _, stretch := range s.stretches {
		beyond := sort.Search(len(stretch), func(i int) bool { return stretch[i].first > string(from) })
		heads, err = s.advance(&head{blocks: stretch[max(0, beyond-1):]}, heads)
		if err != nil {
			return err
		}
	}
	for last := []byte(nil); len(heads) > 0 && err == nil; {
		h := heads[0]
		if bytes.Compare(h.key, from) >= 0 && !bytes.Equal(h.key, last) && !visit(h.key, h.value) {
			return nil
		}
		last = append(last[:0], h.key...)
		heads, err = s.advance(h, slices.Delete(heads, 0, 1))
	}
	return err
}
