package catalog

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/keyring"
	"github.com/quotasync/quotasync/sync/wire"
)

// A Seal is a ledger's word that a head was once in force: 1.DIGEST.MAC, where DIGEST is SHA-256 of the parts
// and MAC is HMAC-SHA-256 of the prefix, the Mark and DIGEST. Agents keep it, and cannot make one, so
// they can put back what Redis has lost and nothing else. Redis holds neither seals nor their key.
type Seal string

const sealVersion = "1"

var (
	errNoSealKey = errors.New("this ledger has no --seal-key-file, so it cannot tell whether a ledger sealed these rules and plans")
	errNotSealed = errors.New("these rules and plans are not sealed with a key in this ledger's --seal-key-file")
)

// digest names each field, so that a head which passed through an agent of another release has the same.
func (h Head) digest() string {
	parts, sum := h.inForce().Parts, sha256.New()
	for _, slot := range slices.Sorted(maps.Keys(parts)) {
		p := parts[slot]
		fmt.Fprintf(sum, "%q %q %d", slot, p.Chunks, p.Count)
		if r := p.Revision; r != nil {
			fmt.Fprintf(sum, " %d %q %d %d %q %q", r.Version, r.Hash, r.Rules, r.At.Unix(), r.By, r.Note)
		}
		fmt.Fprintln(sum)
	}
	return fmt.Sprintf("%x", sum.Sum(nil))
}

// digest returns the one that the seal claims.
func (s Seal) digest() string {
	digest, _, _ := strings.Cut(strings.TrimPrefix(string(s), sealVersion+"."), ".")
	return digest
}

// WithSeal returns the snapshot with another seal of the same head.
func (s *Snapshot) WithSeal(seal Seal) *Snapshot {
	sealed := *s
	sealed.Head.Seal = seal
	return &sealed
}

// A sealer has one moment's keys. With none it seals nothing.
type sealer struct {
	prefix wire.Prefix
	keys   []keyring.Key
}

func (s sealer) on() bool { return len(s.keys) > 0 }

func (s sealer) sign(key keyring.Key, mark Mark, digest string) Seal {
	mac := hmac.New(sha256.New, key.Derive("catalog"))
	fmt.Fprintf(mac, "%s %d %d %s", s.prefix, mark.Born, mark.Stamp, digest)
	return Seal(fmt.Sprintf("%s.%s.%x", sealVersion, digest, mac.Sum(nil)))
}

func (s sealer) seal(head Head) Seal {
	if !s.on() || head.Stamp == 0 {
		return ""
	}
	return s.sign(s.keys[0], head.Mark, head.digest())
}

// fingerprint changes with the keys or their order, and says nothing else of them.
func (s sealer) fingerprint() int64 {
	var sum uint32
	for _, key := range s.keys {
		sum = 31*sum + binary.BigEndian.Uint32(key.Derive("catalog fingerprint"))
	}
	return int64(sum)
}

// keyOf returns the index of the key that made a seal for mark, or -1.
func (s sealer) keyOf(seal Seal, mark Mark) int {
	return slices.IndexFunc(s.keys, func(key keyring.Key) bool {
		return hmac.Equal([]byte(seal), []byte(s.sign(key, mark, seal.digest())))
	})
}

// admit says why a head may not be put back, if it may not. Only verbOffer passes without keys, and NATS can deny that.
func (s sealer) admit(v verb, head Head) error {
	switch {
	case !s.on() && v == verbOffer:
		return nil
	case !s.on():
		return bus.Bad(errNoSealKey)
	case s.keyOf(head.Seal, head.Mark) < 0 || head.Seal.digest() != head.digest():
		return bus.Bad(errNotSealed)
	}
	return nil
}

// checkIn also gives the agent a seal, unless it has one of the present head by the first key.
func (s *Service) checkIn(ctx context.Context, r *request) (answer, error) {
	sealer := s.sealer()
	key := sealer.keyOf(r.Seal, r.Agent.Mark)
	a, err := s.store.checkIn(ctx, r.Agent)
	a.Sealing = sealer.on()
	if err != nil || !a.Sealing {
		return a, err
	}
	if a.Head.Mark == r.Agent.Mark {
		if key == 0 || a.Head.Stamp == 0 {
			return a, nil
		}
		a.Head, err = s.store.head(ctx, s.store.redis)
	}
	a.Head.Seal = sealer.seal(a.Head)
	return a, err
}

func (s *Service) sealer() sealer { return sealer{s.store.prefix, s.config.SealKeys.Keys()} }
