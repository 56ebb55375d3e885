package replicas

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/membership"
)

// Node is an executor and its threads.
type Node struct {
	Member  *membership.Member
	Threads []*Thread
}

// Status returns what the executor last reported of its node.
func (n *Node) Status() *pb.NodeStatus { return n.Member.Report.Node }

// Capacity returns the node's room with nothing on it.
func (n *Node) Capacity() resources.Capacity {
	threads := 0
	for _, t := range n.Threads {
		if t.Status.Kind == pb.CPU && !t.Status.Extra {
			threads++
		}
	}
	return resources.CapacityOf(threads, n.Status().GetResources())
}

// Fits reports whether the node has room for a request beside those of its replicas for which stays is true.
// If so, it returns what the request would reserve.
func (n *Node) Fits(request resources.Request, stays func(*Replica) bool) (*pb.Reservation, bool) {
	left := n.Capacity()
	for _, t := range n.Threads {
		if t.replica != nil && stays(t.replica) {
			left.Reserve(t.replica.Status.Reservation)
		}
	}
	return left.Fit(request)
}

// vacantThread returns a thread for a pin that there is room for. It adds a thread if none is vacant, which happens
// for a share of a GPU, and for a replica that takes the place of one that is hung.
func (n *Node) vacantThread(kind pb.ThreadKind, now time.Time) *Thread {
	for _, t := range n.Threads {
		if t.Status.Kind == kind && t.replica == nil && !now.Before(t.excludedUntil) {
			return t
		}
	}
	t := &Thread{Node: n, Status: &pb.ThreadStatus{Id: uint32(len(n.Threads)), Kind: kind, Extra: kind == pb.CPU}}
	n.Threads = append(n.Threads, t)
	return t
}

// resourceEvents returns an event for each change between two of an executor's reports.
func resourceEvents(name string, was, is *pb.Resources) (events []*pb.Event) {
	for i, gpu := range is.GetGpus() {
		if i < len(was.GetGpus()) && gpu.State != was.Gpus[i].State {
			reason := "GPU %s is back in service"
			if gpu.State == pb.GPULost {
				reason = "GPU %s is out of service: nvidia-smi no longer lists it"
			}
			events = append(events, &pb.Event{Kind: "gpu", Member: name, Reason: fmt.Sprintf(reason, gpu.Id)})
		}
	}
	if w := is.GetWindow(); w != nil && w.Count != was.GetWindow().GetCount() {
		events = append(events, &pb.Event{Kind: "lend", Member: name,
			Reason: fmt.Sprintf("%s forecast idle, and lent for %s", english.Plural(int(w.Count), "dedicated CPU is", "dedicated CPUs are"), w.End.AsTime().Sub(w.Start.AsTime()))})
	}
	return events
}

// threadState is how far a thread of a draining node has come in leaving.
type threadState int

const (
	inService threadState = iota
	departing             // The monitor has told the thread to depart. Its replica may still be finishing calls.
	departed              // The executor has acknowledged that the thread is empty.
)

// Thread is a slot of an executor, which holds at most one replica.
type Thread struct {
	Node   *Node
	Status *pb.ThreadStatus // As last reported.

	replica       *Replica
	state         threadState
	refused       *pb.Reservation // What the latest pin that the thread refused had asked for.
	excludedUntil time.Time       // When the thread may be given a pin again.
}

// Replica returns the replica that the thread has reported, or else one whose pin is in flight, or nil.
func (t *Thread) Replica() *Replica { return t.replica }

// Excluded reports whether the thread has just refused a pin. If so, it returns what that pin asked for.
func (t *Thread) Excluded(now time.Time) (*pb.Reservation, bool) {
	return t.refused, now.Before(t.excludedUntil)
}

// Departing reports whether the thread has been told to depart.
func (t *Thread) Departing() bool { return t.state != inService }

// Depart tells a thread of a draining node to depart. If its ack is the last of the node's, allDeparted is called.
func (t *Thread) Depart(allDeparted func()) {
	t.state = departing
	t.Node.Member.Request(&pb.Message{Body: &pb.Message_DepartThread{DepartThread: &pb.DepartThread{Thread: t.Status.Id}}}, func(response *pb.Message) {
		if response.Err() != nil || t.state == inService { // A pin has brought the thread back into service meanwhile.
			return
		}
		t.state = departed
		if !slices.ContainsFunc(t.Node.Threads, func(t *Thread) bool { return t.state != departed }) {
			allDeparted()
		}
	})
}
