// Package provision connects the node manager of package nodepool, which does no I/O, to the rest of the leader.
// It describes the cluster to the manager, and carries out the manager's orders: it stores the registry of nodes,
// drains executors and calls providers.
package provision

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/membership"
	"github.com/hotpin/hotpin/monitor/nodepool"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/replicas"
)

// noDeadline is the timeout of a scale-down's drain, which never cuts a call short.
const noDeadline = 100 * 365 * 24 * time.Hour

// Pools are where more nodes come from.
type Pools struct {
	Pools []nodepool.Pool
	// Providers holds each pool's provider, by the pool's name.
	Providers map[string]provider.Provider
}

// Spawn runs work on another goroutine, and then runs what work returns on the event loop.
type Spawn func(timeout time.Duration, work func(context.Context) (then func())) (cancel func())

// Config is what a provisioner works with.
type Config struct {
	Pools    Pools
	Spawn    Spawn
	Members  *membership.Table
	Drains   *membership.Drains
	Replicas *replicas.Table
	Record   func(*pb.Event)
	Log      logrus.FieldLogger
	Now      func() time.Time
}

// Provisioner adds and removes nodes. Only a leader has one, and it belongs to the monitor's event loop.
type Provisioner struct {
	config   Config
	manager  *nodepool.Manager // Nil until the registry has been loaded.
	loadedAt time.Time
	nextStep time.Time
	demand   []nodepool.Demand         // As of the latest plan.
	calls    map[*nodepool.Call]func() // Each call to a provider that is under way, and the function that cancels it.
	changes  []pendingChange
}

// pendingChange is a client's change to the nodes, which is answered once its revision of the registry is stored.
type pendingChange struct {
	revision uint64
	reply    func(*pb.Message)
}

// New returns a provisioner that can do nothing until it is [Provisioner.Loaded].
func New(config Config) *Provisioner {
	return &Provisioner{config: config, calls: map[*nodepool.Call]func(){}}
}

// Enabled reports whether the cluster has any pool.
func (p *Provisioner) Enabled() bool { return len(p.config.Pools.Pools) > 0 }

// Loaded reports whether the registry of nodes has been read.
func (p *Provisioner) Loaded() bool { return p.manager != nil }

// NextStep returns when [Provisioner.Step] next has work to do.
func (p *Provisioner) NextStep() time.Time { return p.nextStep }

// Status describes the pools and their nodes.
func (p *Provisioner) Status() *pb.Nodes { return p.manager.Status(p.config.Now()) }

// Load reads the registry of nodes from storage, unless that has been done.
func (p *Provisioner) Load(storage *membership.Member) {
	if p.Loaded() {
		return
	}
	storage.Poll(&pb.Message{Body: &pb.Message_GetRegistry{GetRegistry: &pb.GetRegistry{}}}, func(response *pb.Message) {
		if err := response.Err(); err != nil {
			p.config.Log.WithError(err).Error("cannot read the registry of nodes")
		} else if !p.Loaded() {
			p.loadedAt = p.config.Now()
			rejoinBy := p.loadedAt.Add(p.config.Members.HeartbeatTimeout)
			p.manager = nodepool.New(p.config.Pools.Pools, response.GetResponse().GetRegistry(), p.loadedAt, rejoinBy, rand.Uint64)
		}
	})
}

// Step runs the node manager if that is due, and carries out its orders. It should follow a plan.
func (p *Provisioner) Step() {
	members, now := p.config.Members, p.config.Now()
	if !p.Enabled() || now.Before(p.nextStep) {
		return
	}
	p.nextStep = now.Add(nodepool.Interval)
	storage := members.Storage()
	orders := p.manager.Step(nodepool.Cluster{
		Executors: p.executors(),
		Waiting:   p.demand,
		WasLost: func(name string) bool {
			departure := members.LastDeparture(name)
			return departure == nil || departure.Lost
		},
		ReadOnly: storage == nil || storage.StoreFailing || members.Partitioned(),
	}, now)
	for _, event := range orders.Events {
		p.config.Record(event)
	}
	for _, m := range members.OfTier(pb.Executor) {
		if slices.Contains(orders.Drain, m.Name) {
			p.config.Drains.Begin(m, &pb.Drain{Member: m.Name, Timeout: durationpb.New(noDeadline)}, func(*pb.Message) {})
		}
	}
	for _, call := range orders.Calls {
		p.callProvider(&call)
	}
	if orders.Save != nil {
		p.save(storage, orders.Save)
	}
}

func (p *Provisioner) callProvider(call *nodepool.Call) {
	to := p.config.Pools.Providers[call.Pool]
	p.calls[call] = p.config.Spawn(call.Timeout, func(ctx context.Context) func() {
		report := call.Send(ctx, to)
		return func() {
			if p.calls[call] != nil { // Otherwise the provisioner has been stopped.
				delete(p.calls, call)
				p.nextStep = p.config.Now()
				report(p.config.Now())
			}
		}
	})
}

// Stop cancels the calls to providers that are under way.
func (p *Provisioner) Stop() {
	for _, cancel := range p.calls {
		cancel()
	}
	clear(p.calls)
}

func (p *Provisioner) save(storage *membership.Member, registry *pb.Registry) {
	storage.Request(&pb.Message{Body: &pb.Message_PutRegistry{PutRegistry: registry}}, func(response *pb.Message) {
		err := response.Err()
		p.manager.Saved(registry, err, p.config.Now())
		p.nextStep = p.config.Now()
		p.changes = slices.DeleteFunc(p.changes, func(change pendingChange) bool {
			switch {
			case p.manager.IsSaved(change.revision):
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

// Change takes a client's request to pause or resume a pool, or to protect a node.
func (p *Provisioner) Change(request *pb.ChangeNodes, reply func(*pb.Message)) {
	switch storage := p.config.Members.Storage(); {
	case !p.Enabled():
		reply(pb.Respond(0, pb.Errorf(pb.ErrNotFound, "this cluster has no pools; declare them in the file that --config names")))
	case storage == nil || storage.StoreFailing:
		reply(pb.Respond(0, pb.Errorf(pb.ErrUnavailable, "no storage member is up to record the change; try again when `hotpin status` lists one")))
	default:
		if revision, err := p.manager.Change(request); err != nil {
			reply(pb.Respond(0, err))
		} else {
			p.changes, p.nextStep = append(p.changes, pendingChange{revision, reply}), p.config.Now()
		}
	}
}
