package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"time"

	"github.com/quotasync/quotasync/region/doctor"
	"github.com/quotasync/quotasync/sync/bus"
	"github.com/quotasync/quotasync/sync/control"
	"github.com/quotasync/quotasync/sync/hub"
	"github.com/quotasync/quotasync/sync/uplink"
	"github.com/quotasync/quotasync/sync/wire"
)

// probeGrace is how long past the timeout a probe may take to say how far it got.
const probeGrace = 250 * time.Millisecond

// probes gather the evidence for doctor, and judge none of it. What is not to be asked is nil or empty.
type probes struct {
	timeout    time.Duration
	prefix     wire.Prefix
	socket     *doctor.Socket
	ports      []adminPort
	portsNamed bool
	nats       bus.Endpoint
	redis      *hub.Config
}

// gather runs all the probes at once.
func (p *probes) gather(ctx context.Context) doctor.Evidence {
	overdue, abandon := context.WithTimeout(ctx, p.timeout+probeGrace)
	defer abandon()
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	e := doctor.Evidence{Version: readBuild().Version, Prefix: p.prefix, Ports: make([]doctor.Port, len(p.ports))}
	var waits []func()
	if p.socket != nil {
		e.Socket = &doctor.Socket{Path: p.socket.Path, Err: p.late()}
		waits = append(waits, startProbe(overdue, e.Socket, func() doctor.Socket { return p.askSocket(ctx, *p.socket) }))
	}
	for i, port := range p.ports {
		e.Ports[i] = doctor.Port{Addr: port.request(ctx, "").URL.Host, Expected: p.portsNamed, Err: p.late()}
		unasked := e.Ports[i]
		waits = append(waits, startProbe(overdue, &e.Ports[i], func() doctor.Port { return p.askPort(ctx, &port, unasked) }))
	}
	if p.nats.Given() {
		e.NATS = &doctor.NATS{Err: fmt.Errorf("connect to NATS: %w", p.late())}
		waits = append(waits, startProbe(overdue, e.NATS, func() doctor.NATS { return p.askNATS(ctx) }))
	}
	if p.redis != nil {
		e.Redis = new(hub.Status)
		e.Redis.RedisError = p.late().Error()
		waits = append(waits, startProbe(overdue, e.Redis, func() hub.Status { return hub.ExamineRedis(ctx, *p.redis) }))
	}
	for _, wait := range waits {
		wait()
	}
	return e
}

// startProbe returns a wait that stores the probe's result, or leaves into as it is once overdue ends.
// No context can end a dial to NATS, or a look at a hung disk.
func startProbe[T any](overdue context.Context, into *T, probe func() T) (wait func()) {
	result := make(chan T, 1)
	go func() { result <- probe() }()
	return func() {
		select {
		case *into = <-result:
		case <-overdue.Done():
			if len(result) > 0 {
				*into = <-result
			}
		}
	}
}

func (p *probes) late() error { return fmt.Errorf("no answer within %v", p.timeout) }

func (p *probes) askPort(ctx context.Context, port *adminPort, seen doctor.Port) doctor.Port {
	_, body, err := fetch(port.request(ctx, "/v1/status"), p.timeout, nil)
	seen.Agent, seen.Worker = readStatus(body)
	switch failed, wrapped := errors.AsType[*url.Error](err); {
	case errors.Is(err, context.DeadlineExceeded):
		seen.Err = p.late()
	case wrapped:
		seen.Err = failed.Err // without the URL, which may hold a token
	case seen.Agent == nil && seen.Worker == nil:
		seen.Err = doctor.ErrForeign
	default:
		seen.Err = nil
	}
	if seen.Agent != nil && seen.Agent.Ledger == uplink.Connected {
		seen.View, _ = port.view(ctx, "") // the report says that there is none
	}
	return seen
}

func (p *probes) askNATS(ctx context.Context) (seen doctor.NATS) {
	seen = p.askServer(ctx)
	if seen.Err != nil || !seen.Rights.Command {
		return seen
	}
	session, err := bus.Dial(p.nats, p.prefix, "doctor") // NATS has refused the first one some subjects
	seen.Err = err
	if err == nil {
		defer session.Close()
		seen.Survey = new(control.NewSession(session).Survey(ctx))
	}
	return seen
}

func (p *probes) askServer(ctx context.Context) doctor.NATS {
	session, err := bus.Dial(p.nats, p.prefix, "doctor")
	if err != nil {
		return doctor.NATS{Err: err}
	}
	defer session.Close()
	conn := session.Conn()
	addr, _ := netip.ParseAddrPort(conn.ConnectedAddr()) // if the connection has gone, Rights fails
	_, plain := conn.TLSConnectionState()
	seen := doctor.NATS{
		Addr: addr.String(), Version: conn.ConnectedServerVersion(), MaxPayload: conn.MaxPayload(),
		Loopback: addr.Addr().IsLoopback(), TLS: plain == nil, WantsLogin: conn.AuthRequired(),
	}
	seen.Rights, seen.Err = session.Rights(ctx)
	return seen
}
