package rules

import (
	"encoding/binary"
	"slices"
	"strings"
)

// A digestIndex gives the clients of one page a number each. It takes 20 bytes a client, and holds
// no pointers, so a million cost the garbage collector nothing.
type digestIndex []digestTable

// A digestTable has one attribute's clients, by open addressing. A fifth of its cells are empty.
type digestTable struct {
	attribute string
	cells     []digestCell
}

type digestCell struct {
	// tail follows the byte that picks the page. Together they are 104 bits of the digest.
	tail digestTail
	// number is 0 in an empty cell, and otherwise one more than the client's.
	number uint32
}

type digestTail [12]byte

func (d *Digest) tail() digestTail { return digestTail(d[1:]) }

// add collects a client. Nothing can be found until seal.
func (x *digestIndex) add(client Client, number int) {
	i := slices.IndexFunc(*x, func(t digestTable) bool { return t.attribute == client.Attribute })
	if i < 0 {
		i, *x = len(*x), append(*x, digestTable{attribute: strings.Clone(client.Attribute)})
	}
	digest := client.Digest()
	(*x)[i].cells = append((*x)[i].cells, digestCell{digest.tail(), uint32(number) + 1})
}

func (x digestIndex) seal() {
	for i := range x {
		table, collected := &x[i], x[i].cells
		table.cells = make([]digestCell, len(collected)*5/4+1)
		for _, cell := range collected {
			*table.cellOf(cell.tail) = cell
		}
	}
}

// cellOf returns the cell that has a tail, or else the empty one where it belongs.
func (t *digestTable) cellOf(tail digestTail) *digestCell {
	i := int(uint64(binary.LittleEndian.Uint32(tail[:])) * uint64(len(t.cells)) >> 32)
	for t.cells[i].number != 0 && t.cells[i].tail != tail {
		i++
		if i == len(t.cells) {
			i = 0
		}
	}
	return &t.cells[i]
}

func (x digestIndex) find(attribute string, digest Digest) (number int, found bool) {
	for i := range x {
		if x[i].attribute == attribute {
			cell := x[i].cellOf(digest.tail())
			return int(cell.number) - 1, cell.number != 0
		}
	}
	return 0, false
}
