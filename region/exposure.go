package region

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
)

// ErrNoKey means that gossip or leases would be open to the network without a key.
var ErrNoKey = errors.New("anyone who reaches it could join the region and spend or refund: " +
	"make a key with 'quotasync keygen FILE' and give every agent --key-file FILE, or accept that with --insecure")

// checkExposure refuses a port beyond loopback that no key protects.
func (c *Config) checkExposure() error {
	if addr := c.exposedAddr(); addr != "" && !c.Insecure {
		return fmt.Errorf("%s is not a loopback address and there is no key, so %w", addr, ErrNoKey)
	}
	return nil
}

// exposedAddr returns the gossip or peer address if it is beyond loopback and there is no key.
func (c *Config) exposedAddr() string {
	if !c.gossips() || c.Keys.Given() {
		return ""
	}
	gossipAddr := cmp.Or(c.Gossip, net.JoinHostPort(c.bindHost(), defaultGossipPort))
	for _, addr := range []string{gossipAddr, c.peerAddr()} {
		// Whoever listens reports a malformed address.
		if host, _, err := net.SplitHostPort(addr); err == nil && !isLoopback(host) {
			return addr
		}
	}
	return ""
}

func isLoopback(host string) bool {
	ips, err := net.LookupIP(host)
	return err == nil && !slices.ContainsFunc(ips, func(ip net.IP) bool { return !ip.IsLoopback() })
}
