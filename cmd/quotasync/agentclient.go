package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/quotasync/quotasync/bucket"
	"github.com/quotasync/quotasync/region"
	"github.com/quotasync/quotasync/sync/wire"
)

const defaultSocket = "/run/quotasync/quotasync.sock"

// maxAgentReply bounds what is read of a reply. A longer one fails to parse.
const maxAgentReply = 16 << 20

// An agentClient asks an agent over its Unix socket.
type agentClient struct {
	socket  string
	timeout time.Duration
}

func addAgentFlags(cmd *cobra.Command) *agentClient {
	c := new(agentClient)
	cmd.Flags().StringVar(&c.socket, "socket", defaultSocket, "`path` of the agent's Unix socket")
	cmd.Flags().DurationVar(&c.timeout, "timeout", 5*time.Second, "how long to wait for the agent")
	return c
}

type checkRequest struct {
	Attributes map[string]string `json:"attributes"`
	Cost       int64             `json:"cost"`
}

// A checkReply is a decision if Allowed is set, tells of a hold if Found is, and is otherwise a refusal to decide.
type checkReply struct {
	Allowed      *bool  `json:"allowed"`
	Found        *bool  `json:"found"`
	Limit        int64  `json:"limit"`
	Remaining    int64  `json:"remaining"`
	RetryAfterMS int64  `json:"retry_after_ms"`
	ResetMS      int64  `json:"reset_ms"`
	Rule         string `json:"rule"`
	Reason       string `json:"reason"`
	Error        string `json:"error"`
}

// call returns the reply to an operation, and the JSON that it came in.
func (c *agentClient) call(ctx context.Context, op bucket.Op, asked any) (reply checkReply, body []byte, err error) {
	status, body, err := c.post(ctx, "/v1/"+op.String(), asked)
	if err != nil {
		return reply, nil, err
	}
	if err := json.Unmarshal(body, &reply); err != nil || reply.Allowed == nil && reply.Found == nil {
		return reply, nil, refusal(status, reply.Error, body)
	}
	return reply, body, nil
}

// explain says what each of the agent's rules makes of a request.
func (c *agentClient) explain(ctx context.Context, asked checkRequest) (reply region.Explained, err error) {
	status, body, err := c.post(ctx, region.ExplainPath, asked)
	if err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil || status != http.StatusOK {
		return reply, refusal(status, reply.Error, body)
	}
	return reply, nil
}

func refusal(status int, cause string, body []byte) error {
	return fmt.Errorf("the agent answered %d: %.300s", status, cmp.Or(cause, string(bytes.TrimSpace(body))))
}

func (c *agentClient) post(ctx context.Context, path string, asked any) (status int, reply []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://agent"+path, bytes.NewReader(wire.EncodeJSON(asked)))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	status, reply, err = fetch(request, c.timeout, func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", c.socket)
	})
	if err != nil {
		return 0, nil, c.advise(err)
	}
	return status, reply, nil
}

// fetch makes one request, over TCP if dial is nil. It ignores HTTP_PROXY, which seldom leads to an agent.
func fetch(request *http.Request, timeout time.Duration, dial func(context.Context, string, string) (net.Conn, error)) (status int, reply []byte, err error) {
	client := http.Client{Timeout: timeout, Transport: &http.Transport{DisableKeepAlives: true, DialContext: dial}}
	response, err := client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	reply, err = io.ReadAll(io.LimitReader(response.Body, maxAgentReply))
	return response.StatusCode, reply, err
}

// advise says what to do about a failure to reach the agent.
func (c *agentClient) advise(err error) error {
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("no socket at %s: start 'quotasync agent', or name its socket with --socket", c.socket)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("nothing listens on %s: is the agent running?", c.socket)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("no permission to use %s: join the socket's group, which the agent's --socket-group sets", c.socket)
	case errors.Is(err, syscall.EINVAL):
		return fmt.Errorf("%q cannot be a socket: its path must be 1 to about 100 bytes long", c.socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the agent at %s did not answer within %v", c.socket, c.timeout)
	default:
		return fmt.Errorf("ask the agent at %s: %w", c.socket, err)
	}
}
