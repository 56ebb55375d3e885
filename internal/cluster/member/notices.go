package member

import (
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// receive takes a message from a monitor, and passes it to the tier unless every tier treats it alike.
func (l *Link) receive(monitor *transport.Peer, m *pb.Message) {
	l.receiving.Lock()
	defer l.receiving.Unlock()
	if !l.handle(monitor, m) && l.tier.Handle != nil {
		l.tier.Handle(monitor, m)
	}
}

// handle follows the leader that sent a message, and acts on the message if every tier treats it alike.
// It reports false if the message is left for the tier.
func (l *Link) handle(monitor connection, m *pb.Message) bool {
	answer := func(err error) {
		if m.Id != 0 {
			monitor.Send(pb.Respond(m.Id, err))
		}
	}
	if m.Epoch != 0 {
		if newTerm, err := l.monitors.follow(monitor, m.Epoch); err != nil {
			answer(err)
			return true
		} else if newTerm {
			l.config.Log.WithField("epoch", m.Epoch).Info("following a leader")
			l.ReportSoon() // The report shows the new leader what the old one did, and shows the old one that it is deposed.
		}
	}
	switch body := m.Body.(type) {
	case *pb.Message_Response:
		if err := m.Err(); m.Id == 0 && err != nil {
			l.config.Log.WithError(err).Error("a monitor refuses this member")
			l.failUnlessJoined(err)
		}
	case *pb.Message_Directory:
		l.applyDirectory(body.Directory)
	case *pb.Message_Departure:
		l.applyDeparture(body.Departure, func() { answer(nil) })
	case *pb.Message_Drain:
		answer(nil)
		if timeout := body.Drain.Timeout; timeout != nil {
			l.config.Drain.BeginWithin(timeout.AsDuration())
		} else {
			l.config.Drain.Begin()
		}
	default:
		return false
	}
	return true
}

func (l *Link) applyDirectory(directory *pb.Directory) {
	if directory.StorageExpected && directory.Routing == pb.MemberUp {
		l.Storage.SetReconnectTimeout(plannedRestartTimeout)
	} else {
		l.Storage.SetReconnectTimeout(storageRestartTimeout)
	}
	l.SetRouting(directory.Routing)
	l.Storage.SetAddresses(directory.Storage)
	l.Schedulers.SetAddresses(directory.Schedulers)
	l.roster.add(directory.Joined)
}

func (l *Link) applyDeparture(departure *pb.Departure, acknowledge func()) {
	gone, log := departure.GetMember(), l.config.Log.WithField("reason", departure.Reason)
	if self := l.Self(); gone.GetIncarnation() == self.Incarnation {
		if departure.Lost { // The other members have released all that this incarnation held, and will not take it back.
			log.Warn("declared lost; joining as a new incarnation")
			l.newIncarnation(self)
			l.ReportSoon()
		}
		return
	}
	log.WithField("departed", gone.GetName()).Info("member departed")
	l.roster.remove(gone)
	if l.tier.Departed == nil {
		acknowledge()
	} else {
		l.tier.Departed(departure, acknowledge)
	}
}
