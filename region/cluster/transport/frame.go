package transport

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"github.com/quotasync/quotasync/sync/wire"
)

// Each side of a connection sends the magic, the version, a frame with its hello as JSON, and
// then a frame for each message: its number in 8 bytes, and its encoding. A frame starts with
// the length of the rest in 4 bytes. Numbers are big-endian.
const (
	magic       = "QSPEER"
	version     = 1
	lengthBytes = 4
	numberBytes = 8
	// A longer frame ends the connection.
	maxHello = 4 << 10
	maxFrame = 256 << 10
	// tlsHandshake is the first byte from an agent that has keys.
	tlsHandshake = 22
)

type hello struct {
	Prefix wire.Prefix `json:"prefix"`
	Region string      `json:"region"`
	// From and To are boot ids.
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

func (t *Transport) hello(to int64) hello {
	return hello{Prefix: t.config.Prefix, Region: t.config.Region, From: t.config.Boot, To: to}
}

// admit says why the sender of a hello is a stranger, if it is.
func (t *Transport) admit(h hello) error {
	switch {
	case h.Prefix != t.config.Prefix:
		return fmt.Errorf("its prefix is %q, and ours %q", h.Prefix, t.config.Prefix)
	case h.Region != t.config.Region:
		return fmt.Errorf("its region is %q, and ours %q", h.Region, t.config.Region)
	case h.To != t.config.Boot:
		return errors.New("it wants another agent, or an earlier start of this one")
	case h.From < 1 || h.From > wire.MaxID || h.From == t.config.Boot:
		return fmt.Errorf("its boot id %d cannot be a peer's", h.From)
	}
	return nil
}

func (h hello) encode() []byte {
	body, _ := json.Marshal(h) // strings and numbers cannot fail
	return append(binary.BigEndian.AppendUint32(append([]byte(magic), version), uint32(len(body))), body...)
}

// readHello reads no further than the hello.
func readHello(socket net.Conn) (h hello, err error) {
	if err := socket.SetReadDeadline(time.Now().Add(transferTimeout)); err != nil {
		return h, err
	}
	var start [len(magic) + 1]byte
	switch _, err := io.ReadFull(socket, start[:]); {
	case err != nil:
		return h, err
	case start[0] == tlsHandshake:
		return h, errors.New("it speaks TLS, and this agent has no --key-file")
	case string(start[:len(magic)]) != magic:
		return h, errors.New("it does not speak the peer protocol; are --gossip and --peer mixed up?")
	case start[len(magic)] != version:
		return h, fmt.Errorf("its peer protocol has version %d, want %d", start[len(magic)], version)
	}
	body, err := readFrame(socket, nil, maxHello)
	if err == nil {
		err = json.Unmarshal(body, &h)
	}
	if err != nil {
		return h, fmt.Errorf("read its hello: %w", err)
	}
	return h, socket.SetReadDeadline(time.Time{})
}

func appendMessage(dst []byte, number uint64, message *wire.PeerMessage) []byte {
	start := len(dst)
	dst = message.Append(binary.BigEndian.AppendUint64(append(dst, 0, 0, 0, 0), number))
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-lengthBytes))
	return dst
}

func decodeMessage(frame []byte, into *wire.PeerMessage) (number uint64, err error) {
	if len(frame) < numberBytes {
		return 0, errors.New("the frame is too short")
	}
	return binary.BigEndian.Uint64(frame), into.Decode(frame[numberBytes:])
}

// readFrame returns the next frame's content, in the memory of buffer if it fits.
func readFrame(input io.Reader, buffer []byte, limit uint32) ([]byte, error) {
	buffer = slices.Grow(buffer[:0], lengthBytes)[:lengthBytes]
	if _, err := io.ReadFull(input, buffer); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(buffer)
	if size > limit {
		return nil, fmt.Errorf("a frame has %d bytes, and the limit is %d", size, limit)
	}
	buffer = slices.Grow(buffer[:0], int(size))[:size]
	_, err := io.ReadFull(input, buffer)
	return buffer, err
}
