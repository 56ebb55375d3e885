package membership

import (
	"slices"
	"strings"

	"github.com/hotpin/hotpin/internal/base/spelling"
	pb "github.com/hotpin/hotpin/messages"
)

// Drains asks members to leave, and answers each request when its member has gone. Only a leader has one.
type Drains struct {
	table     *Table
	record    func(*pb.Event)
	drainSelf func()
	waiting   map[*Member][]func(*pb.Message)
}

// NewDrains returns a Drains that calls drainSelf when a client asks this monitor to leave.
func NewDrains(t *Table, record func(*pb.Event), drainSelf func()) *Drains {
	return &Drains{table: t, record: record, drainSelf: drainSelf, waiting: map[*Member][]func(*pb.Message){}}
}

// Serve takes a client's request to drain a member.
func (d *Drains) Serve(request *pb.Drain, reply func(*pb.Message)) {
	m, err := d.find(request.Member)
	if m == nil {
		reply(pb.Respond(0, err))
		return
	}
	if d.staying(m) {
		d.record(&pb.Event{Kind: "drain", Member: m.Name, Reason: "a client asked"})
	}
	if m.Identity == d.table.Self {
		d.drainSelf() // The scheduler will ask again, and the next leader will answer.
		return
	}
	d.Begin(m, request, reply)
}

// Begin tells a member to drain, and calls reply when it has gone.
func (d *Drains) Begin(m *Member, request *pb.Drain, reply func(*pb.Message)) {
	d.waiting[m] = append(d.waiting[m], reply)
	m.Tell(&pb.Message{Body: &pb.Message_Drain{Drain: request}})
}

// Update records an event if an executor has begun a drain that the leader did not ask for.
func (d *Drains) Update(m *Member, previous *pb.Report) {
	if m.Tier == pb.Executor && m.beganDraining(previous) && d.waiting[m] == nil {
		d.record(&pb.Event{Kind: "drain", Member: m.Name, Reason: "it was signalled to stop"})
	}
}

// Departed answers those who wait for a member to go.
func (d *Drains) Departed(m *Member, departure *pb.Departure) {
	var err error
	if departure.Lost {
		err = pb.Errorf(pb.ErrCrashed, "%s is gone, but did not finish its drain (%s)", m.Name, departure.Reason)
	}
	for _, reply := range d.waiting[m] {
		reply(pb.Respond(0, err))
	}
	delete(d.waiting, m)
}

func (d *Drains) staying(m *Member) bool { return m.Up() && d.waiting[m] == nil }

// find returns the member with a name, if it may be drained. It returns nil and no error if that member has already left.
func (d *Drains) find(name string) (*Member, error) {
	everyone := d.table.WithSelf()
	named := slices.DeleteFunc(slices.Clone(everyone), func(m *Member) bool { return m.Name != name })
	if len(named) > 1 {
		return nil, pb.Errorf(pb.ErrInvalid, "%d members are named %s; send SIGTERM to the one that you mean, and give each its own --name", len(named), name)
	}
	if len(named) == 1 {
		m := named[0]
		canTakeOver := func(other *Member) bool { return other != m && other.Tier == m.Tier && d.staying(other) }
		if m.Tier != pb.Executor && !slices.ContainsFunc(everyone, canTakeOver) {
			return nil, pb.Errorf(pb.ErrInvalid, "%s is the last %s, and the cluster needs one; start another first, or stop everything with `hotpin down`", name, m.Tier.Word())
		}
		return m, nil
	}
	if departure := d.table.LastDeparture(name); departure.GetLost() {
		return nil, pb.Errorf(pb.ErrNotFound, "%s is gone already (%s)", name, departure.Reason)
	} else if departure != nil {
		return nil, nil
	}
	var names []string
	for _, m := range everyone {
		names = append(names, m.Name)
	}
	if meant := spelling.Closest(name, names); meant != "" {
		return nil, pb.Errorf(pb.ErrNotFound, "no member %q; did you mean %q?", name, meant)
	}
	slices.Sort(names)
	return nil, pb.Errorf(pb.ErrNotFound, "no member %.128q; the members are %s", name, strings.Join(names, ", "))
}
