package region

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/region/core/engine"
	"github.com/quotasync/quotasync/region/door/socket"
	"github.com/quotasync/quotasync/region/state/xds"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/secret"
	"github.com/quotasync/quotasync/sync/wire"
)

const (
	// DefaultRegion is the region of an agent that names none.
	DefaultRegion = "local"
	// maxName lets a region and a name fit in gossip's metadata together.
	maxName           = 128
	defaultGossipPort = "7946"
)

// Config describes an agent. Only Socket is required. docs/reference/commands.md has the defaults.
type Config struct {
	Region, Name string
	// Version is the release, for the status and the metrics.
	Version string

	// Socket is the path of the Unix socket. Listen, if set, is a HOST:PORT that serves the same.
	Socket       string
	SocketAccess socket.Access
	Listen       string
	ListenTLS    ListenTLS
	// SyslogSocket, if set, is where proxies' logs release slots: a UDP address on loopback, or the path of a datagram socket that has SocketAccess too.
	SyslogSocket string
	// ActivatedSocket and ActivatedPort, if set, are those two as a service manager has opened them. The agent closes them.
	ActivatedSocket, ActivatedPort *os.File

	// TakeOver replaces the agent that is running at Socket, if any. Closing Abandon breaks that off, unless it is too late.
	TakeOver bool
	Abandon  <-chan struct{}

	// RulesPath is a file or folder to follow, and Rules a set that never changes. XDS, if it has an address, adds
	// to RulesPath or stands in for it. With none of them, the agent follows the set that was pushed to the ledger.
	RulesPath string
	Rules     *rules.Set
	XDS       xds.Server
	// StateDir keeps the last good rules, the plans and overrides, and the usage journal.
	StateDir string
	MaxKeys  int

	// NATS leads to the ledger. With no servers the agent keeps its buckets to itself.
	NATS          bus.Endpoint
	Prefix        wire.Prefix
	FlushInterval time.Duration
	OutageAfter   time.Duration
	// OutageErrorRate is the share of failed flushes, up to 1, that also begins an outage. 0 turns it off.
	OutageErrorRate float64

	// Gossip and Peer are HOST:PORT to listen on, and Join the gossip addresses of other agents.
	// With none of them no port is opened. With any, the others have defaults.
	Gossip, Peer string
	Join         []string
	// Advertise is the HOST or HOST:PORT at which others reach Gossip.
	Advertise   string
	PeerTimeout time.Duration
	// Keys protect Gossip and Peer. Without them both must be on loopback, unless Insecure is set.
	Keys     secret.Source
	Insecure bool

	// Admin is the HOST:PORT of the admin port, or empty for none. If AdminOptional is set
	// and it cannot be opened, the agent warns and runs without it.
	Admin         string
	AdminOptional bool

	Audit AuditConfig

	// Logger defaults to slog's.
	Logger *slog.Logger
}

// complete fills in the defaults, and refuses what cannot work.
func (c *Config) complete() (err error) {
	if c.Name == "" {
		if c.Name, err = os.Hostname(); err != nil {
			return fmt.Errorf("the agent has no name, and the host's is unknown: %w", err)
		}
	}
	c.Region, c.Logger = cmp.Or(c.Region, DefaultRegion), cmp.Or(c.Logger, slog.Default())
	c.MaxKeys = cmp.Or(c.MaxKeys, engine.DefaultMaxKeys)
	c.Prefix, err = wire.ParsePrefix(string(cmp.Or(c.Prefix, wire.DefaultPrefix)))
	c.NATS.Tally = new(bus.Tally)
	if c.NATS.Given() {
		err = errors.Join(err, c.NATS.Check())
	}
	if c.followsRules() && c.Rules != nil {
		err = errors.Join(err, errors.New("rules are given both as a set and as a path or an xDS server"))
	}
	return errors.Join(err, checkName("region", c.Region), checkName("name", c.Name), c.checkExposure())
}

func checkName(field, name string) error {
	if len(name) > maxName || !utf8.ValidString(name) {
		return fmt.Errorf("%s %q: want at most %d bytes of UTF-8", field, name, maxName)
	}
	return nil
}

func (c *Config) followsRules() bool { return c.RulesPath != "" || c.XDS.Addr != "" }

func (c *Config) gossips() bool { return c.Gossip != "" || c.Peer != "" || len(c.Join) > 0 }

// peerAddr is a free port by default. Gossip tells the others, and a fixed one could be the
// gossip port of the next agent on this host.
func (c *Config) peerAddr() string { return cmp.Or(c.Peer, net.JoinHostPort(c.bindHost(), "0")) }

// gossipAddr is the usual port by default, so that agents with the same settings can seed each
// other. A further agent on the host takes a free one, if it has seeds to make it known.
func (c *Config) gossipAddr() string {
	if c.Gossip != "" {
		return c.Gossip
	}
	usual := net.JoinHostPort(c.bindHost(), defaultGossipPort)
	if len(c.Join) > 0 {
		probe, err := net.Listen("tcp", usual)
		if err != nil {
			return net.JoinHostPort(c.bindHost(), "0")
		}
		probe.Close()
	}
	return usual
}

// bindHost is the host of the address that was given. With only seeds it is every interface,
// unless they are all on this machine's loopback.
func (c *Config) bindHost() string {
	if given := cmp.Or(c.Gossip, c.Peer); given != "" {
		host, _, _ := net.SplitHostPort(given) // whoever listens on it reports a malformed one
		return host
	}
	remote := func(seed string) bool {
		host, _, _ := net.SplitHostPort(seed)
		return host != "localhost" && !net.ParseIP(host).IsLoopback()
	}
	if slices.ContainsFunc(c.Join, remote) {
		return ""
	}
	return "127.0.0.1"
}
