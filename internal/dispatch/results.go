package dispatch

import (
	"fmt"

	pb "github.com/hotpin/hotpin/messages"
)

// conclude answers a call that has run, once its result is stored if it is to be.
func (d *Dispatcher) conclude(c *call, response *pb.Message) {
	if c.StoreAs == "" || response.Err() != nil {
		d.answer(c, response)
		return
	}
	go func() {
		if err := d.store(c.StoreAs, response.Values); err != nil {
			failure := pb.AsError(fmt.Errorf("%s ran, but its result was not stored as %q: %w", c.Function, c.StoreAs, err))
			failure.Failover = pb.FailoverMayRepeat
			response = pb.Respond(0, failure)
		}
		d.mu.Lock()
		defer d.unlock()
		d.answer(c, response)
	}()
}

// keptKey returns the key of a result that stayed on its executor, or "".
func keptKey(response *pb.Message) string {
	if len(response.Values) != 1 {
		return ""
	}
	return response.Values[0].Reference().Key
}

// own notes that a kept result is to go when its caller does.
func (d *Dispatcher) own(caller Peer, key string) {
	if key == "" {
		return
	}
	if d.kept[caller] == nil {
		d.kept[caller] = map[string]struct{}{}
	}
	d.kept[caller][key] = struct{}{}
}

// Drop frees every executor's copy of an entry that a caller has deleted.
func (d *Dispatcher) Drop(caller Peer, key string) {
	d.mu.Lock()
	defer d.unlock()
	delete(d.kept[caller], key)
	d.drop(key)
}

func (d *Dispatcher) dropAll(caller Peer) {
	for key := range d.kept[caller] {
		d.drop(key)
	}
	delete(d.kept, caller)
}

func (d *Dispatcher) drop(key string) {
	if key == "" {
		return
	}
	d.copies.Remove(key)
	for _, link := range d.links {
		link.Send(&pb.Message{Body: &pb.Message_Delete{Delete: &pb.Delete{Key: key}}})
	}
}
