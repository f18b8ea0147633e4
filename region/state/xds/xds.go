// Package xds takes rules from an xDS server as envoyproxy/ratelimit does: RateLimitConfig resources,
// over the state-of-the-world form of the aggregated discovery service.
//
//	client := xds.Start(xds.Server{Addr: "envoy-gateway:18001", Node: "envoy-ratelimit"}, follower.Offer, logger)
//	defer client.Close()
package xds

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/quotasync/quotasync/bucket/rules"
	"github.com/quotasync/quotasync/sync/bus"
)

const typeURL = "type.googleapis.com/ratelimit.config.ratelimit.v3.RateLimitConfig"

const (
	// The pause before a new connection doubles from firstPause to longestPause.
	firstPause   = 100 * time.Millisecond
	longestPause = 5 * time.Second
	// repeatPause comes before the same version is refused again. go-control-plane answers each refusal by sending the set once more.
	repeatPause = time.Second
	// maxRefusal is how many characters of a refusal the server is sent.
	maxRefusal = 4096
)

// An Offer is given each set, as a file for each resource or as the reason why it has no such form.
// It returns nil once the set is in force, and otherwise why it is refused.
type Offer func([]rules.File, error) error

// Status is the state of the stream.
type Status struct {
	Server string `json:"server"`
	Node   string `json:"node"`
	// Connected means that the stream is open and has brought a set. Error is why not.
	Connected bool   `json:"connected"`
	Error     string `json:"error,omitempty"`
	// Version is the server's name for the last set that was accepted.
	Version string `json:"version,omitempty"`
}

// A Client keeps a stream open until it is closed. Its methods are safe for concurrent use.
type Client struct {
	server  Server
	offer   Offer
	log     *slog.Logger
	stop    context.CancelFunc
	running sync.WaitGroup
	// tried is closed once the first connection has brought a set or has failed.
	tried     chan struct{}
	markTried func()
	// logged is the last failure in the log.
	logged string

	mu     sync.Mutex
	status Status
}

// Start does not need the server to be up.
func Start(server Server, offer Offer, logger *slog.Logger) *Client {
	c := &Client{server: server, offer: offer, log: logger.With("xds", server.Addr, "node", server.Node), tried: make(chan struct{})}
	c.markTried = sync.OnceFunc(func() { close(c.tried) })
	c.status = Status{Server: server.Addr, Node: server.Node, Error: "still connecting"}
	var ctx context.Context
	ctx, c.stop = context.WithCancel(context.Background())
	c.running.Go(func() { c.run(ctx) })
	return c
}

// Tried is closed once the first connection has brought a set or has failed.
func (c *Client) Tried() <-chan struct{} { return c.tried }

// Status returns the present state.
func (c *Client) Status() Status {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.status
}

// Close ends the stream. No offer follows it.
func (c *Client) Close() {
	c.stop()
	c.running.Wait()
}

func (c *Client) update(change func(*Status)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.status)
}

func (c *Client) run(ctx context.Context) {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		cause := status.Convert(c.follow(ctx)).Message()
		if ctx.Err() != nil {
			return
		}
		if c.server.plain() && strings.Contains(cause, "server preface") {
			cause += "; if the server has TLS, give --xds-ca-file"
		}
		if time.Since(began) > longestPause {
			pause = firstPause
		}
		c.update(func(s *Status) { s.Connected, s.Error = false, cause })
		c.markTried()
		if c.logged == "" || pause < longestPause && cause != c.logged {
			c.log.Warn("no stream from the xDS server; will keep trying", "error", cause)
			c.logged = cause
		}
		bus.Pause(ctx, pause/2+rand.N(pause/2))
	}
}

// follow serves one connection, and returns why it ended.
func (c *Client) follow(ctx context.Context) error {
	conn, err := c.server.dial()
	if err != nil {
		return err
	}
	defer conn.Close()
	stream, err := discovery.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	if err != nil {
		return err
	}
	c.update(func(s *Status) { s.Error = "the server has sent no set for this node" })
	// No version is carried over from the last stream. Envoy Gateway counts from 1 at each start, so the same version may be another set.
	var accepted, nonce, refused string
	var refusal *status.Status
	for {
		// If this fails, Recv has the cause.
		_ = stream.Send(&discovery.DiscoveryRequest{
			Node: &core.Node{Id: c.server.Node}, TypeUrl: typeURL, VersionInfo: accepted, ResponseNonce: nonce, ErrorDetail: refusal.Proto(),
		})
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		if response.TypeUrl != typeURL {
			return fmt.Errorf("the server sent %.200q, want %s", response.TypeUrl, typeURL)
		}
		repeated := refusal != nil && response.VersionInfo == refused
		nonce, refusal = response.Nonce, nil
		if err := c.take(response); err != nil {
			refused, refusal = response.VersionInfo, status.Newf(codes.InvalidArgument, "%.*s", maxRefusal, err)
		} else {
			accepted = response.VersionInfo
		}
		if repeated && refusal != nil {
			bus.Pause(ctx, repeatPause)
		}
	}
}

func (c *Client) take(response *discovery.DiscoveryResponse) error {
	if !c.Status().Connected {
		c.log.Info("connected to the xDS server")
		c.logged = ""
	}
	files, unknown, err := convert(response.Resources)
	err = c.offer(files, err)
	if err == nil && len(unknown) > 0 {
		c.log.Warn("the xDS server sets fields that this release does not know, and they have no effect", "fields", slices.Sorted(maps.Keys(unknown)))
	}
	c.update(func(s *Status) {
		s.Connected, s.Error = true, ""
		if err == nil {
			s.Version = response.VersionInfo
		}
	})
	c.markTried()
	return err
}
