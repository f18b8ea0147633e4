package gossip

import (
	"errors"
	"fmt"
	"log"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/memberlist"
)

type seed struct {
	host string
	port uint16
}

func parseSeeds(addrs []string) ([]seed, error) {
	var seeds []seed
	for _, addr := range addrs {
		host, port, err := splitHostPort(addr)
		if err != nil || host == "" || port == 0 {
			return nil, fmt.Errorf("gossip seed %q: want HOST:PORT, such as 10.0.0.1:7946", addr)
		}
		seeds = append(seeds, seed{host, port})
	}
	return seeds, nil
}

func splitHostPort(addr string) (string, uint16, error) {
	host, digits, err := net.SplitHostPort(addr)
	port, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil {
		return "", 0, errors.New("want HOST:PORT")
	}
	return host, uint16(port), nil
}

// resolve returns one address of host, IPv4 if it has one. An empty host is the wildcard.
func resolve(host string) (netip.Addr, error) {
	if host == "" {
		return netip.IPv4Unspecified(), nil
	}
	addr, err := net.ResolveIPAddr("ip", host)
	if err != nil {
		return netip.Addr{}, err
	}
	ip, _ := netip.AddrFromSlice(addr.IP)
	return ip.Unmap(), nil
}

// listen opens the gossip port and returns the address that it got.
func listen(bind string, logger *log.Logger) (_ *memberlist.NetTransport, _ netip.AddrPort, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("gossip address %q: %w", bind, err)
		}
	}()
	host, port, err := splitHostPort(bind)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	ip, err := resolve(host)
	if err != nil {
		return nil, netip.AddrPort{}, err
	}
	config := &memberlist.NetTransportConfig{BindAddrs: []string{ip.String()}, BindPort: int(port), Logger: logger}
	// The port that the kernel picks for TCP may be taken for UDP.
	const maxPicks = 10
	for pick := 1; ; pick++ {
		transport, err := memberlist.NewNetTransport(config)
		if err == nil {
			return transport, netip.AddrPortFrom(ip, uint16(transport.GetAutoBindPort())), nil
		}
		if port != 0 || pick == maxPicks {
			return nil, netip.AddrPort{}, err
		}
	}
}

// advertisedAddr returns the address that the others are told to gossip to.
func advertisedAddr(bound netip.AddrPort, advertise string) (netip.AddrPort, error) {
	if advertise == "" {
		if bound.Addr().IsUnspecified() {
			return netip.AddrPortFrom(mostReachable(interfaceAddrs()), bound.Port()), nil
		}
		return bound, nil
	}
	host, port, err := splitHostPort(advertise)
	if err != nil {
		host = strings.Trim(advertise, "[]")
	}
	if port == 0 {
		port = bound.Port()
	}
	ip, err := resolve(host)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("advertise address %q: %w", advertise, err)
	}
	if ip.IsUnspecified() {
		return netip.AddrPort{}, fmt.Errorf("advertise address %q: want an address that other agents can reach, not a wildcard", advertise)
	}
	return netip.AddrPortFrom(ip, port), nil
}

// advertisedPeer replaces a wildcard host in peer by ip.
func advertisedPeer(peer string, ip netip.Addr) (string, error) {
	host, port, err := splitHostPort(peer)
	if err != nil || port == 0 {
		return "", fmt.Errorf("peer address %q: want the HOST:PORT that is listened on", peer)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return netip.AddrPortFrom(ip, port).String(), nil
	}
	return peer, nil
}

// interfaceAddrs returns the addresses of the interfaces that are up and can be read.
func interfaceAddrs() []netip.Addr {
	var ips []netip.Addr
	interfaces, _ := net.Interfaces()
	for _, each := range interfaces {
		if each.Flags&net.FlagUp == 0 || each.Flags&net.FlagLoopback != 0 {
			continue
		}
		addrs, _ := each.Addrs()
		for _, addr := range addrs {
			if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
				ips = append(ips, prefix.Addr())
			}
		}
	}
	return ips
}

// mostReachable prefers IPv4, and then private addresses. A machine with no network gets loopback.
func mostReachable(ips []netip.Addr) netip.Addr {
	for _, suits := range []func(netip.Addr) bool{
		func(ip netip.Addr) bool { return ip.Is4() && ip.IsPrivate() },
		func(ip netip.Addr) bool { return ip.Is4() && ip.IsGlobalUnicast() },
		netip.Addr.IsPrivate,
		netip.Addr.IsGlobalUnicast,
	} {
		if i := slices.IndexFunc(ips, suits); i >= 0 {
			return ips[i]
		}
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}
