package catalog

import (
	"cmp"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const (
	// saveInterval is how often a function's learned profile may be stored, and so how much a change of leader can lose.
	saveInterval = 5 * time.Second
	// maxProfilesSaved is how many learned profiles go in one write.
	maxProfilesSaved = 1024
)

// NoteDemand gives the scalers the calls that a scheduler has just reported.
func (c *Catalog) NoteDemand(demand []*pb.Demand) {
	for _, d := range demand {
		v := c.byName[d.Function].Current()
		if v == nil {
			continue
		}
		if d.Jobs > 0 || d.Queued > 0 {
			for _, name := range append(v.Spec.Dag.Functions(), d.Function) {
				for needed := range c.byName[name].Serving {
					needed.Scaler.NoteWaiting(c.now())
				}
			}
		}
		c.noteArrivals(v, d)
		if canary := v.function.canary; canary != nil {
			c.noteArrivals(canary, d.Canary)
		}
	}
}

func (c *Catalog) noteArrivals(v *Version, d *pb.Demand) {
	if (d.GetArrivals() > 0 || d.GetJobs() > 0) && v.Spec.Dag == nil {
		v.Scaler.NoteArrivals(int(d.Arrivals), d.ArrivalAgeMicros, c.now())
		v.function.MarkDirty()
		c.markUnsaved(v.function)
	}
}

// NoteReplica learns from what one of a version's replicas has done since its previous report.
func (c *Catalog) NoteReplica(v *Version, status *pb.ReplicaStatus) {
	if busy := status.Busy.AsDuration(); busy > 0 {
		v.Usage.CPU.Add(busy, status.Cpu.AsDuration(), status.CpuWait.AsDuration())
		v.Scaler.NoteCompleted(policy.Calls{Count: int(status.Completions), RunTime: status.RunTime.AsDuration()}, c.now())
		c.markUnsaved(v.function)
	}
	if status.HasBegunCall {
		v.Scaler.Starts.Called()
	}
	v.Usage.Memory, v.Usage.Framework = cmp.Or(status.Memory, v.Usage.Memory), cmp.Or(status.Framework, v.Usage.Framework)
}

func (c *Catalog) markUnsaved(f *Function) {
	if !f.unsaved {
		f.unsaved, c.unsaved = true, append(c.unsaved, f)
	}
}

// SaveProfiles stores what has been learned, for the next leader. A later write makes up for one that fails.
func (c *Catalog) SaveProfiles() {
	if len(c.unsaved) == 0 {
		return
	}
	profiles := map[string]*pb.LearnedProfile{}
	put := &pb.Message{Body: &pb.Message_PutProfiles{PutProfiles: &pb.PutProfiles{Profiles: profiles}}}
	storage, now := c.members.Storage(), c.now()
	if storage == nil || storage.Awaits(put) {
		return
	}
	c.unsaved = slices.DeleteFunc(c.unsaved, func(f *Function) bool {
		if len(profiles) == maxProfilesSaved || now.Sub(f.savedAt) < saveInterval {
			return false
		}
		if f.unsaved, f.savedAt = false, now; !f.removed {
			profiles[f.Name] = f.learned.Stored()
		}
		return true
	})
	if len(profiles) > 0 {
		storage.Request(put, func(*pb.Message) {})
	}
}
