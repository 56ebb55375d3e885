package nodepool

import (
	"time"

	"github.com/hotpin/hotpin/monitor/provider"
)

// state is where a node is in its life. [Manager.transition] makes every change:
//
//	requested          → pending   The provider accepted the request.
//	requested, pending → up        The executor joined.
//	requested, pending → failed    The provider refused, the machine ended, or the boot timed out.
//	requested, pending → down      The boot was cancelled.
//	up                 → draining  The node is spare, or somebody asked its executor to stop.
//	up, draining       → down      The executor left.
//	up, draining       → lost      The executor disappeared.
//	lost               → up        The executor came back.
//	lost               → down      The machine ended, or lostTimeout passed.
//
// The machine of a node that is down or has failed is deleted. An orphan starts as down.
type state string

const (
	stateRequested state = "requested"
	statePending   state = "pending"
	stateUp        state = "up"
	stateDraining  state = "draining"
	stateLost      state = "lost"
	stateDown      state = "down"
	stateFailed    state = "failed"
)

// String returns the name that users see and the registry stores. To both, a lost node is down.
func (s state) String() string {
	if s == stateLost {
		s = stateDown
	}
	return string(s)
}

// node tracks one machine, from before it is requested until it is known to be gone.
type node struct {
	name, size    string
	price, weight float64
	state         state
	reason        string // Why the node entered its state.

	enteredAt, requestedAt, removedAt time.Time

	protected  bool // True if a user has forbidden the pool to remove the node.
	everListed bool // True once a listing has included the machine.
	gone       bool // True once the machine is known not to exist.

	// The remaining fields are not stored.

	revision uint64 // The registry's revision at the node's last change. Nothing acts on the node until that is stored.

	executor     *Executor // Nil unless the executor is in the cluster now.
	executorSeen bool      // True once this manager has seen the executor.

	machine       *provider.Machine // The machine in the latest listing, or nil.
	listedBy      time.Time         // When the machine, if the provider made one, is sure to appear in listings.
	requestedHere bool              // True if this manager added the node, so no earlier leader has asked the provider for it.
	callInFlight  bool              // True while the provider has yet to answer a create or a delete.
	deleteSentAt  time.Time         // When the last successful delete was sent.
	retry         retry             // Paces drains and deletes, which are repeated until they take effect.

	spareSince time.Time // Zero unless the cluster could do without the node.
	keptReason string    // Why the node has not been removed, although it is spare.
}

func (n *node) isBooting() bool { return n.state == stateRequested || n.state == statePending }

// isCapacity reports whether the node takes replicas, or will once it has booted.
func (n *node) isCapacity() bool { return n.isBooting() || n.state == stateUp }

func (n *node) isIdle() bool {
	return n.state == stateUp && n.executor != nil && len(n.executor.Work) == 0
}

// needsDeleting reports whether the node's life is over and its machine may still exist.
func (n *node) needsDeleting() bool {
	return !n.gone && (n.state == stateFailed || n.state == stateDown)
}
