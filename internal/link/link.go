// Package link emulates a slow network between a client and a site, as a UDP relay on loopback.
package link

import (
	"bytes"
	"context"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"
)

// A Profile describes a link.
type Profile struct {
	RTT time.Duration
	// Up and Down are in bits a second. Zero means no limit.
	Up, Down float64
	// Loss is the share of packets that are dropped, each way.
	Loss float64
}

// Common links.
var (
	WAN   = Profile{RTT: 40 * time.Millisecond, Up: 20e6, Down: 100e6}
	Lossy = Profile{RTT: 40 * time.Millisecond, Up: 20e6, Down: 100e6, Loss: 0.005}
	Far   = Profile{RTT: 150 * time.Millisecond, Up: 100e6, Down: 100e6}
)

const (
	// bufferTime is the longest that a packet queues for the link before it is dropped instead.
	bufferTime   = 100 * time.Millisecond
	maxInFlight  = 1 << 15
	socketBuffer = 4 << 20
)

// A Link relays what is sent to Addr to its target, and the answers back.
type Link struct {
	target   netip.AddrPort
	front    *net.UDPConn
	up, down direction
	rebind   atomic.Bool
	cancel   context.CancelFunc
	routines sync.WaitGroup
}

// Start opens a link to the UDP address target.
func Start(target string, p Profile) (*Link, error) {
	addr, err := net.ResolveUDPAddr("udp", target)
	if err != nil {
		return nil, err
	}
	l := &Link{target: netip.AddrPortFrom(addr.AddrPort().Addr().Unmap(), addr.AddrPort().Port())}
	if l.front, err = listen(netip.MustParseAddr("127.0.0.1")); err != nil {
		return nil, err
	}
	var ctx context.Context
	ctx, l.cancel = context.WithCancel(context.Background())
	l.up.rate, l.down.rate = p.Up, p.Down
	for _, d := range []*direction{&l.up, &l.down} {
		d.delay, d.loss, d.queue = p.RTT/2, p.Loss, make(chan datagram, maxInFlight)
		l.routines.Go(func() { d.deliver(ctx) })
	}
	l.routines.Go(l.relay)
	return l, nil
}

func listen(ip netip.Addr) (*net.UDPConn, error) {
	c, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(ip, 0)))
	if err == nil {
		_ = c.SetReadBuffer(socketBuffer) // A smaller one only adds loss.
	}
	return c, err
}

// Addr returns the HOST:PORT that clients dial.
func (l *Link) Addr() string { return l.front.LocalAddr().String() }

// Bytes returns how much UDP payload has entered the link each way.
func (l *Link) Bytes() (up, down int64) { return l.up.bytes.Load(), l.down.bytes.Load() }

// Block drops every packet in the chosen directions, until the next call.
func (l *Link) Block(up, down bool) {
	l.up.blocked.Store(up)
	l.down.blocked.Store(down)
}

// Rebind makes the next client to send appear at a new address, as when a NAT forgets it.
func (l *Link) Rebind() { l.rebind.Store(true) }

// Close drops what is in flight.
func (l *Link) Close() error {
	l.cancel()
	err := l.front.Close()
	l.routines.Wait()
	return err
}

// relay gives each client a socket of its own towards the target, as a NAT does.
func (l *Link) relay() {
	sockets := map[netip.AddrPort]*net.UDPConn{}
	receive(l.front, func(data []byte, client netip.AddrPort) {
		socket := sockets[client]
		if socket != nil && l.rebind.Swap(false) {
			_, socket = socket.Close(), nil
		}
		if socket == nil {
			var err error
			if socket, err = listen(l.target.Addr()); err != nil {
				return
			}
			sockets[client] = socket
			l.routines.Go(func() {
				receive(socket, func(data []byte, _ netip.AddrPort) { l.down.admit(datagram{data: data, via: l.front, to: client}) })
			})
		}
		l.up.admit(datagram{data: data, via: socket, to: l.target})
	})
	for _, socket := range sockets {
		_ = socket.Close()
	}
}

func receive(socket *net.UDPConn, f func([]byte, netip.AddrPort)) {
	for buf := make([]byte, 1<<16); ; {
		n, from, err := socket.ReadFromUDPAddrPort(buf)
		if err != nil {
			return
		}
		f(bytes.Clone(buf[:n]), from)
	}
}

type datagram struct {
	data    []byte
	via     *net.UDPConn
	to      netip.AddrPort
	arrives time.Time
}

// A direction sends one packet at a time at its rate; each then takes delay to arrive.
type direction struct {
	rate, loss float64
	delay      time.Duration
	queue      chan datagram
	bytes      atomic.Int64
	blocked    atomic.Bool

	mu      sync.Mutex
	backlog time.Duration // sending time that was queued at checked
	checked time.Time
}

func (d *direction) admit(p datagram) {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	d.backlog, d.checked = max(0, d.backlog-now.Sub(d.checked)), now
	if d.blocked.Load() || d.backlog > bufferTime || len(d.queue) == maxInFlight || rand.Float64() < d.loss {
		return
	}
	if d.rate > 0 {
		d.backlog += time.Duration(float64(8*len(p.data)) / d.rate * float64(time.Second))
	}
	p.arrives = now.Add(d.backlog + d.delay)
	d.bytes.Add(int64(len(p.data)))
	d.queue <- p
}

func (d *direction) deliver(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case p := <-d.queue:
			time.Sleep(time.Until(p.arrives))
			_, _ = p.via.WriteToUDPAddrPort(p.data, p.to) // A failure is one more lost packet.
		case <-ctx.Done():
		}
	}
}
