package monitor

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
)

// noDeadline is the timeout of a scale-down's drain, which never cuts a call.
const noDeadline = 100 * 365 * 24 * time.Hour

// Pools are where more nodes come from.
type Pools struct {
	Pools []nodepool.Pool
	// Providers are by the name of each pool.
	Providers map[string]provider.Provider
}

// fleet is the leader's node manager, and what connects it to the rest.
type fleet struct {
	nodes    *nodepool.Manager // Nil until its registry is loaded.
	nextStep time.Time
	waiting  []nodepool.Demand // As of the last plan.
	calls    map[*nodepool.Call]func()
	changes  []change
}

// change is a client's, which is answered once its revision is stored.
type change struct {
	revision uint64
	reply    func(*pb.Message)
}

func (c *core) loadRegistry(storage *memberRecord) {
	if c.nodes != nil || awaits(c, storage, (*pb.Message).GetGetRegistry) {
		return
	}
	c.request(storage, &pb.Message{Body: &pb.Message_GetRegistry{GetRegistry: &pb.GetRegistry{}}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			c.log.WithError(err).Error("cannot read the registry of nodes")
		} else if c.nodes == nil {
			// An earlier leader's clock may have been ahead, which must not make an executor seem older than its machine.
			for _, m := range c.members {
				m.joined = c.now
			}
			c.nodes, c.calls = nodepool.New(c.pools.Pools, response.GetResponse().GetRegistry(), c.now, c.now.Add(c.heartbeatTimeout), rand.Uint64), map[*nodepool.Call]func(){}
		}
	})
}

// manageNodes follows a plan.
func (c *core) manageNodes() {
	if len(c.pools.Pools) == 0 || c.now.Before(c.nextStep) {
		return
	}
	c.nextStep = c.now.Add(nodepool.Interval)
	storage := c.storage()
	frozen := storage == nil || storage.failing || c.deaf()
	orders := c.nodes.Step(nodepool.Cluster{Executors: c.executors(), Waiting: c.waiting, Vanished: c.vanished, Frozen: frozen}, c.now)
	for _, event := range orders.Events {
		c.record(event)
	}
	for _, m := range c.tier(pb.Executor) {
		if slices.Contains(orders.Drain, m.Name) {
			m.drains = append(m.drains, func(*pb.Message) {}) // So that it is not taken to have been signalled.
			c.tell(m, &pb.Message{Body: &pb.Message_Drain{Drain: &pb.Drain{Member: m.Name, Timeout: durationpb.New(noDeadline)}}})
		}
	}
	for _, call := range orders.Calls {
		c.callProvider(&call)
	}
	if orders.Save != nil {
		c.saveRegistry(storage, orders.Save)
	}
}

// vanished is true unless the executor is known to have left.
func (c *core) vanished(name string) bool {
	for _, departure := range slices.Backward(c.departed.Values()) {
		if departure.Member.Name == name {
			return departure.Lost
		}
	}
	return true
}

func (c *core) callProvider(call *nodepool.Call) {
	to := c.pools.Providers[call.Pool]
	c.calls[call] = c.spawn(call.Timeout, func(ctx context.Context) func() {
		report := call.Make(ctx, to)
		return func() {
			if c.calls[call] != nil { // Otherwise its reign is over.
				delete(c.calls, call)
				report(c.now)
				c.nextStep = c.now
			}
		}
	})
}

func (c *core) abandonCalls() {
	for _, cancel := range c.calls {
		cancel()
	}
}

func (c *core) saveRegistry(storage *memberRecord, registry *pb.Registry) {
	c.request(storage, &pb.Message{Body: &pb.Message_PutRegistry{PutRegistry: registry}}, func(response *pb.Message) {
		err := response.Err()
		c.nodes.Saved(registry, err, c.now)
		c.nextStep = c.now
		c.changes = slices.DeleteFunc(c.changes, func(change change) bool {
			switch {
			case c.nodes.IsSaved(change.revision):
				change.reply(pb.Succeed(0))
			case err != nil:
				change.reply(pb.Respond(0, pb.Errorf(pb.ErrUnavailable, "the change has been made, but would not outlast this leader until storage is back: %v", err)))
			default:
				return false
			}
			return true
		})
	})
}

func (c *core) changeNodes(request *pb.ChangeNodes, reply func(*pb.Message)) {
	switch storage := c.storage(); {
	case len(c.pools.Pools) == 0:
		reply(pb.Respond(0, pb.Errorf(pb.ErrNotFound, "this cluster has no pools; declare them in the file that --config names")))
	case storage == nil || storage.failing:
		reply(pb.Respond(0, pb.Errorf(pb.ErrUnavailable, "no storage member is up to record the change; try again when `hotpin status` lists one")))
	default:
		if revision, err := c.nodes.Change(request); err != nil {
			reply(pb.Respond(0, err))
		} else {
			c.changes, c.nextStep = append(c.changes, change{revision, reply}), c.now
		}
	}
}
