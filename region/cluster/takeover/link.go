// Package takeover is the private connection over which a new agent replaces the running one on its host.
//
//	link, err := takeover.Open(conn) // which refuses another user
//	defer link.Close()
//	link.SendJSON(takeover.KindHello, takeover.Hello{Version: takeover.Version, Boot: boot})
//	frame, err := link.Receive()
//
// [Kind] lists the messages in the order of a take-over.
package takeover

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

const (
	// A frame is its kind, its number of descriptors, its body's length in 4 big-endian bytes, and the body.
	frameHead = 6
	// maxBody is above the largest unanswered input of a connection, in JSON.
	maxBody  = 8 << 20
	maxFiles = 16
	// maxQueued bounds the bytes that wait for the other agent. At the bound the link is broken.
	maxQueued = 256 << 20
	// closeWait is how long Close gives the other agent to read the last frames.
	closeWait = 2 * time.Second
)

// A Frame is one message. Its receiver owns its files.
type Frame struct {
	Kind  Kind
	Body  []byte
	Files []*os.File
}

// JSON decodes the body.
func (f Frame) JSON(into any) error {
	if err := json.Unmarshal(f.Body, into); err != nil {
		return fmt.Errorf("message %q: %w", f.Kind, err)
	}
	return nil
}

// A Link may send from any goroutine, and receive from one.
type Link struct {
	// PID is the other agent's, or 0 if that is in another container.
	PID int

	conn *net.UnixConn
	in   *bufio.Reader
	// arrived are descriptors whose frames have yet to be read.
	arrived []*os.File
	written chan struct{}

	mu     sync.Mutex
	due    *sync.Cond
	queue  []parcel
	queued int
	closed bool
}

// A parcel is frames that go in one write. Only the first has files.
type parcel struct {
	data  []byte
	files []*os.File
}

// Open starts a link, or closes conn if the process at its other end is another user's.
func Open(conn *net.UnixConn) (*Link, error) {
	uid, pid, err := peerOf(conn)
	if err == nil && uid != os.Geteuid() {
		err = fmt.Errorf("the other agent runs as user %d and this one as user %d, but a take-over needs the same user", uid, os.Geteuid())
	}
	if err != nil {
		_ = conn.SetWriteDeadline(time.Now().Add(closeWait)) // if it fails, so does Write
		refusal, _ := json.Marshal(Offer{Version: Version, Refusal: "it runs as another user"})
		_, _ = conn.Write(appendFrame(nil, KindOffer, 0, refusal)) // a courtesy
		_ = conn.Close()
		return nil, err
	}
	l := &Link{PID: pid, conn: conn, written: make(chan struct{})}
	l.in, l.due = bufio.NewReaderSize(readerFunc(l.read), 64<<10), sync.NewCond(&l.mu)
	go l.writeAll()
	return l, nil
}

func appendFrame(dst []byte, kind Kind, files int, body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(append(dst, byte(kind), byte(files)), uint32(len(body))), body...)
}

// Send queues a frame and never blocks. It closes the files once they are sent, or lost with the link.
func (l *Link) Send(kind Kind, body []byte, files ...*os.File) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.queued += len(body)
	if l.closed || l.queued > maxQueued {
		CloseAll(files)
		l.closed = true
	} else {
		if len(files) > 0 || len(l.queue) == 0 {
			l.queue = append(l.queue, parcel{files: files})
		}
		last := &l.queue[len(l.queue)-1]
		last.data = appendFrame(last.data, kind, len(files), body)
	}
	l.due.Signal()
}

// SendJSON is Send for a message of this package's types, or another that always encodes.
func (l *Link) SendJSON(kind Kind, message any, files ...*os.File) {
	body, err := json.Marshal(message)
	if err != nil {
		panic(err)
	}
	l.Send(kind, body, files...)
}

func (l *Link) writeAll() {
	defer close(l.written)
	defer l.conn.Close()
	var failed error
	for closed := false; !closed; {
		l.mu.Lock()
		for len(l.queue) == 0 && !l.closed {
			l.due.Wait()
		}
		parcels := l.queue
		l.queue, l.queued, closed = nil, 0, l.closed
		l.mu.Unlock()
		for _, p := range parcels {
			if failed == nil { // otherwise the other agent has hung up, which Receive reports after its last frames
				failed = l.write(p)
			}
			CloseAll(p.files)
		}
	}
}

func (l *Link) write(p parcel) (err error) {
	sent := 0
	if len(p.files) > 0 {
		fds := make([]int, len(p.files))
		for i, file := range p.files {
			fds[i] = int(file.Fd())
		}
		sent, _, err = l.conn.WriteMsgUnix(p.data, syscall.UnixRights(fds...), nil)
	}
	if err == nil && sent < len(p.data) {
		_, err = l.conn.Write(p.data[sent:])
	}
	if err != nil {
		_ = l.conn.CloseWrite() // or the other agent would wait for the rest
	}
	return err
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func (l *Link) read(p []byte) (int, error) {
	control := make([]byte, syscall.CmsgSpace(4*maxFiles))
	n, controlBytes, _, _, err := l.conn.ReadMsgUnix(p, control)
	if err != nil {
		return 0, err
	}
	messages, _ := syscall.ParseSocketControlMessage(control[:controlBytes]) // Receive misses what cannot be parsed
	for i := range messages {
		fds, _ := syscall.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			l.arrived = append(l.arrived, os.NewFile(uintptr(fd), "inherited"))
		}
	}
	return n, nil
}

// Receive returns the next frame. After an error the link is of no more use.
func (l *Link) Receive() (Frame, error) {
	frame, files, err := readFrame(l.in)
	if err == nil && files > len(l.arrived) {
		err = errors.New("descriptors were lost on the way; raise the limit on open files")
	}
	if err != nil {
		CloseAll(l.arrived)
		l.arrived = nil
		return Frame{}, err
	}
	frame.Files, l.arrived = l.arrived[:files:files], l.arrived[files:]
	return frame, nil
}

func readFrame(in io.Reader) (frame Frame, files int, err error) {
	var head [frameHead]byte
	if _, err := io.ReadFull(in, head[:]); err != nil {
		return Frame{}, 0, err
	}
	size := binary.BigEndian.Uint32(head[2:])
	if size > maxBody || head[1] > maxFiles {
		return Frame{}, 0, fmt.Errorf("a message has %d bytes and %d descriptors, want at most %d and %d", size, head[1], maxBody, maxFiles)
	}
	frame = Frame{Kind: Kind(head[0]), Body: make([]byte, size)}
	_, err = io.ReadFull(in, frame.Body)
	return frame, int(head[1]), err
}

// SetPatience has Receive fail once so long has passed from now.
func (l *Link) SetPatience(wait time.Duration) {
	_ = l.conn.SetReadDeadline(time.Now().Add(wait)) // fails only once closed
}

// Close writes out what is queued, and hangs up. It may be called again.
func (l *Link) Close() {
	l.mu.Lock()
	l.closed = true
	l.due.Signal()
	l.mu.Unlock()
	_ = l.conn.SetWriteDeadline(time.Now().Add(closeWait)) // fails only once closed
	<-l.written
}

// CloseAll closes files.
func CloseAll(files []*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
