package monitor

import (
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/autoscale/policy"
)

const (
	// saveInterval is the most learning about a function that a change of leader loses.
	saveInterval = 5 * time.Second
	mostSaved    = 1024 // In one write.
	// untimedLumps is how many lots the arrivals that a report gives no times for are spread over.
	untimedLumps = 8
)

// learnArrivals takes in the calls that a scheduler has just reported.
func (c *core) learnArrivals(scheduler *memberRecord) {
	for _, d := range scheduler.demand {
		f := c.functions[d.Function]
		if f == nil || f.current == nil {
			continue
		}
		if d.Stored > 0 || d.Queued > 0 {
			c.promptLoads(f.current)
		}
		if d.Arrivals == 0 && d.Stored == 0 {
			continue
		}
		f.current.meter.Period.Arrivals += int(d.Arrivals)
		f.current.lastArrival = c.now
		f.rouse()
		if f.current.Dag == nil {
			replayArrivals(f.learned, d, c.now)
			c.noteLearning(f)
		}
	}
}

// promptLoads is for a function or a DAG whose jobs are waiting. What they need and has failed to load is tried again, as if it had been called.
func (c *core) promptLoads(v *version) {
	for _, name := range append(v.Dag.Functions(), v.Name) {
		if f := c.functions[name]; f != nil && f.current != nil && f.current.failure != nil {
			f.current.lastArrival = c.now
		}
	}
}

func replayArrivals(learned *policy.Experience, d *pb.Demand, now time.Time) {
	var before time.Time
	for i, age := range d.ArrivalAgeMicros {
		at := now.Add(-time.Duration(age) * time.Microsecond)
		if untimed := int(d.Arrivals) - len(d.ArrivalAgeMicros); i > 0 && i == len(d.ArrivalAgeMicros)-1 && untimed > 0 {
			lumps := min(untimed, untimedLumps)
			for lump := range lumps {
				learned.Arrive(before.Add(at.Sub(before)*time.Duration(lump+1)/time.Duration(lumps+1)), (untimed+lump)/lumps)
			}
		}
		learned.Arrive(at, 1)
		before = at
	}
}

// learnWork takes in what a replica has done since its last report.
func (c *core) learnWork(v *version, status *pb.ReplicaStatus) {
	done := policy.Calls{Count: int(status.Completions), RunTime: status.RunTime.AsDuration()}
	v.meter.Period.Completed = v.meter.Period.Completed.Plus(done)
	v.profile.Add(status.Busy.AsDuration(), status.Cpu.AsDuration(), status.CpuWait.AsDuration())
	done.RunTime *= time.Duration(v.Options.Slots()) // A report has each call's share of its replica.
	f := c.functions[v.Name]
	f.learned.Complete(c.now, done)
	c.noteLearning(f)
}

func (c *core) learnStartup(v *version, took time.Duration) {
	if v.startup = took; c.functions[v.Name] != nil {
		c.functions[v.Name].learned.Start(took)
	}
}

func (c *core) noteLearning(f *function) {
	if !f.unsaved {
		f.unsaved, c.unsaved = true, append(c.unsaved, f)
	}
}

// saveExperiences gives storage what has been learned, for the next leader. A write that fails is made up for by a later one.
func (c *core) saveExperiences() {
	storage := c.storage()
	if len(c.unsaved) == 0 || storage == nil || awaits(c, storage, (*pb.Message).GetPutExperiences) {
		return
	}
	put := &pb.PutExperiences{Experiences: map[string]*pb.Experience{}}
	c.unsaved = slices.DeleteFunc(c.unsaved, func(f *function) bool {
		if len(put.Experiences) == mostSaved || c.now.Sub(f.savedAt) < saveInterval {
			return false
		}
		if f.unsaved, f.savedAt = false, c.now; !f.removed {
			put.Experiences[f.name] = f.learned.Stored()
		}
		return true
	})
	if len(put.Experiences) > 0 {
		c.request(storage, &pb.Message{Body: &pb.Message_PutExperiences{PutExperiences: put}}, func(*pb.Message) {})
	}
}
