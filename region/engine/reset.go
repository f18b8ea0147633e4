package engine

import (
	"github.com/quotasync/quotasync/bucket"
)

// waryFor is how long after word of a reset its denials are cached only briefly.
const waryFor = 2 * bucket.Second

// Reset drops what this agent has cached of a bucket that the ledger cleared at a time on its clock.
func (e *Engine) Reset(now bucket.Micros, key string, at bucket.Micros) {
	m, s := e.moment(now), e.shardOfKey(key)
	s.mu.Lock()
	defer s.unlock()
	delete(s.notices.young, key)
	delete(s.notices.older, key)
	if l := s.loanByKey[key]; l != nil {
		l.deniedUntil, l.peekedAt, l.toldAt, l.waryUntil = 0, 0, 0, now+waryFor
	}
	// Every start hears all resets again, and only the ledger can tell which usage came after one.
	if en := s.find(key); en != nil && (en.Global(m) || at-m.Offset > e.flusher.startedAt) {
		en.Advance(m, en.Policy())
		en.Reset(m)
		e.touch(m, s, en)
	}
}
