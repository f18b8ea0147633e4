package region

import (
	"context"
	"fmt"
	"net"

	"github.com/quotasync/quotasync/region/cluster/takeover"
	"github.com/quotasync/quotasync/region/door/socket"
)

// controlSuffix, after the socket's path, is where the next agent asks to take over.
const controlSuffix = ".takeover"

// listen opens the sockets for checks. Each is the service manager's if there is one, or else the predecessor's.
func (a *Agent) listen(context.Context) (err error) {
	c, from := &a.config, a.predecessor
	a.openControl() // first, so that an agent which is starting is not taken for one that cannot hand over
	switch {
	case c.ActivatedSocket != nil:
		a.socket, err = socket.Inherit(c.ActivatedSocket, nil)
	case from != nil:
		a.socket, err = socket.Inherit(from.take(takeover.Socket), from.take(takeover.SocketLock))
	default:
		a.socket, err = socket.Listen(c.Socket, c.SocketAccess)
	}
	if err != nil {
		return err
	}
	a.listeners = append(a.listeners, a.socket)
	if c.Listen == "" {
		return nil
	}
	var port net.Listener
	if c.ActivatedPort != nil {
		port, err = net.FileListener(c.ActivatedPort)
		c.ActivatedPort.Close()
	} else {
		port, err = a.openPort(takeover.ListenPort, c.Listen)
	}
	if err != nil {
		return fmt.Errorf("open the TCP port for checks: %w", err)
	}
	a.listeners = append(a.listeners, port)
	return nil
}

// openControl does without the control socket if it must, as checks do not need it.
func (a *Agent) openControl() {
	if from := a.predecessor; from != nil {
		a.control, a.controlError = socket.Inherit(from.take(takeover.Control), from.take(takeover.ControlLock))
	} else if a.config.Socket != "" {
		a.control, a.controlError = socket.Listen(a.config.Socket+controlSuffix, socket.Access{Mode: 0o600})
	}
}

// openPort listens on a TCP address, which the predecessor may be using for the same purpose.
func (a *Agent) openPort(purpose takeover.File, addr string) (*takeover.Port, error) {
	offered := a.predecessor.take(purpose)
	defer offered.Close()
	port, err := takeover.Listen(addr, offered)
	if err == nil {
		a.ports[purpose] = port
	}
	return port, err
}
