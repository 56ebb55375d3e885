package membership

import (
	"fmt"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/resend"
	"github.com/hotpin/hotpin/monitor/history"
)

// checkInterval is the time between checks of the other members' lists.
const checkInterval = 3 * time.Second

// Announcer tells the members who has joined and who has departed. Only a leader has one.
type Announcer struct {
	table     *Table
	history   *history.History
	checkedAt time.Time
	// storageLeft is true if the last storage member to depart did so on purpose.
	storageLeft bool
}

// NewAnnouncer introduces a new leader to every member, and announces what its predecessor had not.
func NewAnnouncer(t *Table, h *history.History) *Announcer {
	a := &Announcer{table: t, history: h}
	for _, m := range t.members {
		a.sendInitialState(m)
	}
	a.announcePending()
	h.Record(&pb.Event{Kind: "leader", Member: t.Self.Name, Reason: fmt.Sprintf("it holds the lease, in epoch %d", t.sender.epoch)})
	for _, m := range t.members {
		join := joinEvent(m)
		same := func(e *pb.Event) bool {
			return e.Kind == join.Kind && e.Member == join.Member && e.Reason == join.Reason
		}
		if !slices.ContainsFunc(h.Events(), same) {
			h.Record(join)
		}
	}
	return a
}

func joinEvent(m *Member) *pb.Event {
	return &pb.Event{Kind: "join", Member: m.Name, Reason: fmt.Sprintf("%s at %s, pid %d", m.Tier.Word(), m.Identity.Address, m.Identity.Pid)}
}

// Update announces what a member's latest report has changed. The previous report is nil if the member has just joined.
func (a *Announcer) Update(m *Member, previous *pb.Report) {
	switch {
	case previous == nil:
		a.sendInitialState(m)
		a.history.Record(joinEvent(m))
		for _, other := range a.table.members {
			if other != m && (other.Tier != pb.Executor || m.inDirectory()) {
				a.sendDirectory(other, m.Identity)
			}
		}
	case m.Tier == pb.Scheduler && m.beganDraining(previous):
		a.sendDirectories()
	}
}

// Departed announces the departure of a member that has just been removed from the table.
func (a *Announcer) Departed(m *Member, departure *pb.Departure) {
	a.announce(departure)
	if m.Tier == pb.Storage {
		a.storageLeft = !departure.Lost
	}
	if m.inDirectory() {
		a.sendDirectories()
	}
}

// Step does the announcing that has fallen due.
func (a *Announcer) Step() {
	a.announcePending()
	a.checkLists()
	now := a.table.now()
	for _, m := range a.table.members {
		for _, r := range m.requests {
			if !r.resendAt.IsZero() && !now.Before(r.resendAt) {
				m.Tell(r.message)
				r.resendAt = now.Add(resend.AckTimeout)
			}
		}
	}
}

// sendInitialState sends the first messages that a member gets from a leader.
func (a *Announcer) sendInitialState(to *Member) {
	everyone := []*pb.Member{a.table.Self}
	for _, m := range a.table.members {
		if m != to {
			everyone = append(everyone, m.Identity)
		}
	}
	a.sendDirectory(to, everyone...)
	if to.Tier == pb.Monitor {
		to.Tell(&pb.Message{Body: &pb.Message_History{History: &pb.History{Complete: true, Events: a.history.Events()}}})
	}
}

func (a *Announcer) sendDirectories() {
	for _, m := range a.table.members {
		a.sendDirectory(m)
	}
}

func (a *Announcer) sendDirectory(to *Member, joined ...*pb.Member) {
	directory := &pb.Directory{Routing: a.table.Routing()}
	for _, m := range a.table.OfTier(pb.Storage) {
		directory.Storage = append(directory.Storage, m.Identity.Address)
	}
	directory.StorageExpected = directory.Storage == nil && a.storageLeft
	for _, m := range a.table.OfTier(pb.Scheduler) {
		directory.Schedulers = append(directory.Schedulers, m.Identity.Address)
	}
	if to.inDirectory() {
		directory.Joined = joined
	}
	to.Tell(&pb.Message{Body: &pb.Message_Directory{Directory: directory}})
}

// announce sends a departure to every member but the executors. [Announcer.Step] resends it until each has acknowledged it.
func (a *Announcer) announce(departure *pb.Departure) {
	t := a.table
	t.TakeDeparture(departure)
	if departure.Lost {
		t.losses[departure.Member.Tier]++
	}
	// This monitor has done its own part by dropping the member, so its ack is the first.
	event := &pb.Event{Kind: "departure", Member: departure.Member.Name, Reason: departure.Reason, AckedBy: []string{t.Self.Name}}
	a.history.Record(event)
	for _, m := range t.members {
		if m.Tier == pb.Executor {
			continue
		}
		m.send(&request{message: departureNotice(departure), resendAt: t.now().Add(resend.AckTimeout), done: func(response *pb.Message) {
			if response.Err() == nil {
				event.AckedBy = append(event.AckedBy, m.Name)
				a.history.Share(event)
			}
		}})
	}
}

func departureNotice(departure *pb.Departure) *pb.Message {
	return &pb.Message{Body: &pb.Message_Departure{Departure: departure}}
}

func (a *Announcer) announcePending() {
	for _, p := range a.table.pending.Values() {
		if !a.table.now().Before(p.due) {
			a.announce(p.departure)
		}
	}
}

// checkLists finds the members that went while no leader was watching, and that schedulers or storage members still list.
func (a *Announcer) checkLists() {
	if a.table.now().Sub(a.checkedAt) < checkInterval {
		return
	}
	a.checkedAt = a.table.now()
	for _, m := range a.table.members {
		if m.inDirectory() {
			m.Poll(&pb.Message{Body: &pb.Message_GetMembership{GetMembership: &pb.GetMembership{}}}, func(response *pb.Message) {
				for _, listed := range response.GetResponse().GetMembership().GetMembers() {
					a.checkListed(m, listed)
				}
			})
		}
	}
}

func (a *Announcer) checkListed(lister *Member, listed *pb.Member) {
	t := a.table
	if departure, ok := t.announced.Get(listed.Incarnation); ok {
		lister.Tell(departureNotice(departure))
	} else if listed.Incarnation != t.Self.Incarnation && t.byIncarnation(listed.Incarnation) == nil {
		departure := &pb.Departure{Member: listed, Lost: true, Reason: fmt.Sprintf("lost: %s lists it, but it does not report", lister.Name)}
		t.pending.ContainsOrAdd(listed.Incarnation, pendingDeparture{departure, t.now().Add(t.HeartbeatTimeout)})
	}
}
