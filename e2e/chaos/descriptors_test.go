//go:build chaos

package chaos

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

const (
	// A member dials another at most twice: for requests, and to watch for silence.
	maxDialled = 2
	// An outgoing ZeroMQ connection has, beside its socket, three mailboxes and our copies of two.
	perDialled = 5
	// Every port of a member but its data port is fixed, and is below this.
	firstEphemeralPort = 32768
)

// descriptors counts a member's open file descriptors.
type descriptors struct {
	// others are those that no connection explains.
	others            int
	dialled, accepted map[string]int // By the peer's address.
}

func (h *host) descriptors() descriptors {
	d := descriptors{dialled: map[string]int{}, accepted: map[string]int{}}
	servers := h.servers()
	if servers == nil {
		return d
	}
	pid := servers[len(servers)-1]
	process, _ := procfs.NewProc(pid) // If it has gone, so has what it held.
	targets, _ := process.FileDescriptorTargets()
	network, _ := procfs.NewFS("/proc/" + itoa(pid))
	sockets, _ := network.NetTCP() //nolint:staticcheck // Its successor is a netlink library, which is a lot for one test.
	d.others = len(targets)
	hasDataPort := false
	for _, s := range sockets {
		switch {
		case !slices.Contains(targets, fmt.Sprintf("socket:[%d]", s.Inode)):
		case s.RemPort == 0:
			hasDataPort = hasDataPort || s.LocalPort >= firstEphemeralPort
		case s.RemPort == 6379, h.tier == "storage" && s.RemAddr.String() == clients.ip(): // The pools for Redis and for S3, which their libraries bound.
			d.others--
		case s.RemPort == 7470:
			d.dialled[s.RemAddr.String()]++
			d.others -= 1 + perDialled
		default:
			d.accepted[s.RemAddr.String()]++
			d.others--
		}
	}
	if hasDataPort {
		d.others-- // A member opens this one port when it first needs it.
	}
	if unix, err := network.NetUNIX(); err == nil && slices.ContainsFunc(unix.Rows, func(s *procfs.NetUNIXLine) bool {
		return strings.HasPrefix(s.Path, "@hotpin-values-") && slices.Contains(targets, fmt.Sprintf("socket:[%d]", s.Inode))
	}) {
		d.others-- // A member opens this one socket when it first offers a large value or a lease.
	}
	return d
}

// descriptorsAreAccountedFor checks that members with no replica and no client have only the descriptors that
// they had at the start, and those of their connections with each other.
func (c *cluster) descriptorsAreAccountedFor(context.Context) (err error) {
	for _, h := range c.hosts {
		if h.tier == "redis" {
			continue
		}
		held := h.descriptors()
		tooMany := held.others > c.baseline[h].others || held.accepted[clients.ip()] > 0
		for _, connections := range []map[string]int{held.dialled, held.accepted} {
			for _, n := range connections {
				tooMany = tooMany || n > maxDialled
			}
		}
		if tooMany {
			err = errors.Join(err, fmt.Errorf("%s has %+v, and had %+v", h.namespace, held, c.baseline[h]))
		}
	}
	return err
}
