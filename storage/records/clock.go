package records

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	clockKey = "clock"

	// minJump is the smallest disagreement between clocks that counts as a jump, and not as drift.
	minJump = time.Second
	// saveInterval is how often the time is stored. That bounds how far it falls back if the store starts with a wall clock that is behind.
	saveInterval = time.Minute
)

// clock is the store's steady time: the engine's wall clock, plus a stored skew
// that undoes its jumps. A member finds a jump by comparing with its own uptime.
type clock struct {
	uptime func() time.Duration
	last   atomic.Pointer[reading]
}

// reading is the store's time at some moment between two uptimes.
type reading struct {
	time          time.Time
	skew          time.Duration // The skew that is stored.
	lead          time.Duration // How far time is ahead of the wall clock. It equals skew, unless a new skew could not be stored.
	before, after time.Duration
}

// Uptime is the time since this machine booted. It counts a suspension, which Go's monotonic clock does not.
func Uptime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &t) // Fails only for a clock that there is not.
	return time.Duration(t.Nano())
}

func (c *clock) read(ctx context.Context, e engine.Engine) (*reading, error) {
	// The last reading, the skew and the wall clock are read in this order, so that no jump is undone twice.
	last := c.last.Load()
	stored, err := e.Get(ctx, clockKey)
	if err != nil {
		return nil, err
	}
	var noted, skew int64
	if text, whole := verify(clockKey, stored[0]); whole { // A damaged note is written afresh, as a missing one is.
		_, _ = fmt.Sscanf(string(text), "%d %d", &noted, &skew)
	}
	r := &reading{skew: time.Duration(skew) * time.Microsecond, before: c.uptime()}
	wall, err := e.Now(ctx)
	if err != nil {
		return nil, err
	}
	wall = wall.Round(0) // Otherwise Go would compare its monotonic reading.
	r.time, r.after = wall.Add(r.skew), c.uptime()
	r.undoJump(last, time.UnixMicro(noted))
	r.lead = r.time.Sub(wall).Truncate(time.Microsecond)

	if r.lead != r.skew || r.time.Sub(time.UnixMicro(noted)) > saveInterval {
		note := withChecksum(clockKey, Raw(fmt.Sprint(Stamp(r.time), " ", r.lead.Microseconds())))
		// After any other failure, such as a full disk, this member still goes by the right time.
		if err := e.Commit(ctx, engine.Change{Expected: engine.Values{clockKey: stored[0]}, Writes: engine.Values{clockKey: note}, Urgent: true, Provisional: true}); errors.Is(err, engine.ErrChanged) {
			return c.read(ctx, e)
		} else if err == nil {
			r.skew = r.lead
		}
	}
	c.last.Store(r)
	return r, nil
}

// undoJump corrects a reading. It finds a jump by comparing the time with the last reading or, failing that, with the time in the store.
// A skew that another member has changed is believed, since that member may have seen a jump from before this one began.
func (r *reading) undoJump(last *reading, noted time.Time) {
	if last != nil && last.skew == r.skew {
		if passed := r.time.Sub(last.time); passed < r.before-last.after-minJump || passed > r.after-last.before+minJump {
			r.time = last.time.Add(r.after - last.after)
		}
	} else if noted.Sub(r.time) > minJump {
		r.time = noted
	} else if wall := r.time.Add(-r.skew); last == nil && r.skew > 0 && r.time.Sub(noted) > 2*saveInterval && !wall.Before(noted) {
		r.time = wall // The wall clock was behind, and may have been put right while no member ran. To add the skew would then expire values early.
	}
}

// moment returns the transaction's reading of the clock, which is taken once.
func (t *Txn) moment() *reading {
	if t.reading == nil && t.err == nil {
		t.reading, t.err = t.db.clock.read(t.ctx, t.db.engine)
	}
	return cmp.Or(t.reading, &reading{})
}

// Now is the store's time, which stands still for the whole transaction.
func (t *Txn) Now() time.Time { return t.moment().time }

// ToWall moves times that leave the store onto the wall clock.
func (t *Txn) ToWall(times ...*timestamppb.Timestamp) { t.shift(times, -1) }

// FromWall moves times that come from a backup onto the store's clock.
func (t *Txn) FromWall(times ...*timestamppb.Timestamp) { t.shift(times, +1) }

func (t *Txn) shift(times []*timestamppb.Timestamp, sign time.Duration) {
	for _, at := range times {
		if at != nil {
			moved := timestamppb.New(at.AsTime().Add(sign * t.moment().lead))
			at.Seconds, at.Nanos = moved.Seconds, moved.Nanos
		}
	}
}
