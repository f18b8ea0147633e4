package userfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
)

// maxProblems bounds the faults that one error lists. The rest are counted.
const maxProblems = 100

// A Place is a line of a file, or the whole file if Line is 0.
type Place struct {
	File string
	Line int
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return p.File + ":" + strconv.Itoa(p.Line)
}

type problem struct {
	Place
	cause string
}

// Problems gathers faults, so that one run reports them all.
type Problems struct {
	listed []problem
	count  int
}

// Add notes a fault, unless it is listed already.
func (p *Problems) Add(at Place, cause string) {
	if slices.Contains(p.listed, problem{at, cause}) {
		return
	}
	p.count++
	if p.count <= maxProblems {
		p.listed = append(p.listed, problem{at, cause})
	}
}

// Count returns the number of faults.
func (p *Problems) Count() int { return p.count }

// Full reports whether further faults are only counted.
func (p *Problems) Full() bool { return p.count >= maxProblems }

// FirstCause returns the first fault without its place. There must be one.
func (p *Problems) FirstCause() string { return p.listed[0].cause }

// Err returns the faults, one a line, or nil.
func (p *Problems) Err() error {
	slices.SortStableFunc(p.listed, func(a, b problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	var all []error
	for _, fault := range p.listed {
		all = append(all, fmt.Errorf("%s: %s", fault.Place, fault.cause))
	}
	if p.count > maxProblems {
		all = append(all, fmt.Errorf("and %d more", p.count-maxProblems))
	}
	return errors.Join(all...)
}
