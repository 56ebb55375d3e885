package member

import (
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// handle takes a message from a monitor. It acts on those that are alike for every tier, and passes on the rest.
func (l *Link) handle(monitor *transport.Peer, m *pb.Message) {
	l.handling.Lock()
	defer l.handling.Unlock()
	answer := func(err error) {
		if m.Id != 0 {
			monitor.Send(pb.Respond(m.Id, err))
		}
	}
	if m.Epoch != 0 {
		if err := l.follow(monitor, m.Epoch); err != nil {
			answer(err)
			return
		}
	}
	switch body := m.Body.(type) {
	case *pb.Message_Response:
		if err := m.Err(); m.Id == 0 && err != nil {
			l.config.Log.WithError(err).Error("a monitor refuses this member")
			l.refuse(err)
		}
	case *pb.Message_Directory:
		l.takeDirectory(body.Directory)
	case *pb.Message_Departure:
		l.departed(body.Departure, func() { answer(nil) })
	case *pb.Message_Drain:
		answer(nil)
		if timeout := body.Drain.Timeout; timeout != nil {
			l.config.Drain.BeginWithin(timeout.AsDuration())
		} else {
			l.config.Drain.Begin()
		}
	default:
		if l.tier.Handle != nil {
			l.tier.Handle(monitor, m)
		}
	}
}

func (l *Link) takeDirectory(directory *pb.Directory) {
	if directory.StorageExpected && directory.Routing == pb.MemberUp {
		l.Storage.SetPatience(restartPatience)
	} else {
		l.Storage.SetPatience(storagePatience)
	}
	l.SetRouting(directory.Routing)
	l.Storage.SetAddresses(directory.Storage)
	l.Schedulers.SetAddresses(directory.Schedulers)
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, m := range directory.Joined {
		l.roster[m.Incarnation] = m
	}
}

func (l *Link) departed(departure *pb.Departure, acknowledge func()) {
	gone, log := departure.GetMember(), l.config.Log.WithField("reason", departure.Reason)
	if self := l.Self(); gone.GetIncarnation() == self.Incarnation {
		if departure.Lost { // The others have written this incarnation off, and will not take it back.
			log.Warn("declared lost; joining as a new incarnation")
			l.incarnate(self)
			l.ReportSoon()
		}
		return
	}
	log.WithField("departed", gone.GetName()).Info("member departed")
	l.mu.Lock()
	delete(l.roster, gone.GetIncarnation())
	l.mu.Unlock()
	if l.tier.Departed == nil {
		acknowledge()
	} else {
		l.tier.Departed(departure, acknowledge)
	}
}
