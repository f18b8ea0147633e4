package uplink

import (
	"crypto/sha256"
	"fmt"

	"github.com/quotasync/quotasync/sync/wire"
)

const presenceVersion = 1

// A Presence tells a region's agents, by way of NATS, that one of them is running. It lets them
// notice one that gossip does not show. Nothing else depends on it.
type Presence struct {
	Name   string `json:"name"`
	Region string `json:"region"`
	Boot   int64  `json:"boot"`
}

type presenceMessage struct {
	Version int `json:"version"`
	Presence
}

// presenceSubject has a hash for the region, whose name may hold anything.
func presenceSubject(prefix wire.Prefix, region string) string {
	digest := sha256.Sum256([]byte(region))
	return fmt.Sprintf("%s.presence.%x", prefix, digest[:8])
}

func (p *Presence) encode() []byte { return wire.EncodeJSON(presenceMessage{presenceVersion, *p}) }

func (p *Presence) decode(data []byte) error {
	var message presenceMessage
	err := wire.DecodeJSON(data, &message, &message.Version, presenceVersion)
	*p = message.Presence
	return err
}

// Announce sends this agent's Presence, if NATS is there to take it. On a link that has just
// died it may block for a few seconds.
func (c *Conn) Announce() {
	_ = c.bus.Publish(c.presenceSubject, c.self.encode()) // the next one makes up for it
}
