package monitor

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// standbyPatience is how many times in a row a standby finds the lease free
// before it takes it from a leader that it can hear. A restart of storage frees
// the lease, and that is no reason to change leaders.
const standbyPatience = 3

// candidacy is what a monitor knows of other leaders.
type candidacy struct {
	rival     uint64 // The highest epoch heard of, other than its present own.
	vacated   uint64 // An epoch whose leader is known to be gone.
	foundFree int
}

// standing is what a monitor tells the others of itself.
type standing struct {
	epoch   uint64
	leading bool
}

func (c *core) leading() bool { return c.epoch != 0 }

func (c *core) standing() standing { return standing{max(c.epoch, c.rival), c.leading()} }

// askLease takes or renews the lease. A leader that gets no answer goes on
// leading: nobody can take over without storage, and if somebody has, the
// members refuse the old epoch and their reports show the new one.
func (c *core) askLease(storage *memberRecord) {
	if awaits(c, storage, (*pb.Message).GetTakeLease) {
		return
	}
	ask := &pb.TakeLease{Monitor: c.self, Above: c.rival, Vacated: c.vacated}
	hearsLeader := slices.ContainsFunc(c.members, func(m *memberRecord) bool { return m.leads != 0 })
	if c.leading() || !hearsLeader || c.foundFree >= standbyPatience {
		ask.Ttl = durationpb.New(c.heartbeatTimeout)
	}
	c.request(storage, &pb.Message{Body: &pb.Message_TakeLease{TakeLease: ask}}, func(response *pb.Message) {
		err, failed := response.Err(), storage.failing
		switch storage.failing = err != nil; {
		case storage.failing && !failed:
			c.log.WithError(err).Warn("cannot take or renew the lease")
		case failed && !storage.failing:
			c.retryFetches()
		}
		if err == nil {
			c.takeLease(storage, response.GetResponse().GetLease())
		}
	})
}

func (c *core) takeLease(storage *memberRecord, lease *pb.Lease) {
	if !lease.GetHeld() {
		c.foundFree++
		return
	}
	c.foundFree = 0
	if leader := lease.GetLeader(); leader.GetIncarnation() != c.self.Incarnation {
		if c.rival = max(c.rival, lease.Epoch); c.leading() && c.rival >= c.epoch {
			c.stepDown()
		}
		if c.vacated == 0 && c.isSelf(leader) { // This monitor's predecessor, which cannot be listening where this one is.
			c.vacate(lease.Epoch)
		}
		return
	}
	if lease.Epoch > max(c.epoch, c.rival) {
		c.takeOver(lease.Epoch)
	}
	if c.leading() {
		c.followCatalog(storage, lease.Catalog)
		c.loadRegistry(storage)
	}
}

// isSelf reports whether a member is this monitor, in this or another incarnation.
func (c *core) isSelf(m *pb.Member) bool {
	return m.GetTier() == pb.Monitor && m.GetName() == c.self.Name && m.GetAddress() == c.self.Address
}

// vacate goes for the lease of a leader that is gone, without waiting for it to run out.
func (c *core) vacate(epoch uint64) {
	c.vacated = epoch
	for _, storage := range c.tier(pb.Storage) {
		c.askLease(storage)
	}
}

// hear takes in an epoch that a member reports.
func (c *core) hear(epoch uint64) {
	if epoch == c.epoch {
		return
	}
	if c.rival = max(c.rival, epoch); c.leading() && epoch > c.epoch {
		c.stepDown()
	}
}

// become follows the monitor's own identity, which changes when a leader declares it lost.
func (c *core) become(self *pb.Member) {
	if self.Incarnation != c.self.Incarnation && c.leading() {
		c.stepDown()
	}
	c.self = self
}

func (c *core) takeOver(epoch uint64) {
	if c.leading() {
		c.stepDown()
	}
	c.reign = reign{epoch: epoch, began: c.now, functions: map[string]*function{}}
	c.missing.Remove(c.self.Incarnation)
	for _, m := range c.members {
		c.brief(m)
		c.takeNodeStatus(m)
	}
	c.announceMissing()
	c.record(&pb.Event{Kind: "leader", Member: c.self.Name, Reason: fmt.Sprintf("it holds the lease, in epoch %d", epoch)})
	for _, m := range c.members {
		if join := joinEvent(m); !c.remembers(join) {
			c.record(join)
		}
	}
}

// stepDown forgets all that was decided, and sends those who wait for an answer to the next leader.
func (c *core) stepDown() {
	c.log.WithField("epoch", c.epoch).Warn("no longer the leader")
	deposed := pb.RetryElsewhere(pb.FailoverMayRepeat, "%s stopped leading before it could answer; try again", c.self.Name)
	for _, reply := range c.unanswered {
		reply(pb.Respond(0, deposed))
	}
	for _, m := range c.members {
		m.charge = charge{}
	}
	clear(c.requests)
	c.abandonCalls()
	c.departed.Purge() // Nobody may have listened to the last of them.
	c.missing.Purge()
	c.rival, c.reign = max(c.rival, c.epoch), reign{}
}
