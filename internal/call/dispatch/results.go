package dispatch

import (
	"errors"
	"fmt"
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// A job tries a write at intervals that double.
const (
	firstStorePause   = 50 * time.Millisecond
	longestStorePause = time.Second
)

// conclude answers a call that has run, once its result is stored if it is to be.
func (d *Dispatcher) conclude(c *call, response *pb.Message) {
	if c.StoreAs == "" || response.Err() != nil {
		d.answer(c, response)
		return
	}
	if c.isJob() {
		c.function.storing++
	}
	go func() {
		if err := d.storeResult(c, response.Values); err != nil {
			failure := pb.AsError(fmt.Errorf("%s ran, but its result was not stored as %q: %w", c.Function, c.StoreAs, err))
			if !c.isJob() || slices.Contains(notAJobsFault, failure.Code) { // Another run would not make a job's result fit.
				failure.Failover = pb.FailoverMayRepeat
			}
			response = pb.Respond(0, failure)
		}
		d.mu.Lock()
		defer d.unlock()
		if c.isJob() {
			c.function.storing--
		}
		d.answer(c, response)
	}()
}

// storeResult writes a call's result under its store_as. A job waits for a store that is full or away, until it is withdrawn.
func (d *Dispatcher) storeResult(c *call, result []*pb.Value) error {
	if !c.isJob() {
		return d.store(c.StoreAs, result)
	}
	return d.persist(c, func() error { return d.store(c.StoreAs, result) })
}

// persist repeats a write for a job, or a step of one, while storage is unavailable and the call has not been answered.
func (d *Dispatcher) persist(c *call, write func() error) error {
	for pause := firstStorePause; ; pause = min(2*pause, longestStorePause) {
		err := write()
		if !errors.Is(err, pb.ErrUnavailable) {
			return err
		}
		if time.Sleep(pause); d.isAnswered(c) {
			return err
		}
	}
}

func (d *Dispatcher) isAnswered(c *call) bool {
	d.mu.Lock()
	defer d.unlock()
	return c.answered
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
