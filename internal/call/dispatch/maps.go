package dispatch

import pb "github.com/hotpin/hotpin/messages"

// errMapPaused answers a call of a map whose results have got ahead of their reader.
var errMapPaused = &pb.Error{
	Code:      pb.ErrQueueFull,
	MapPaused: true,
	Message:   "the results of this call's map are over its map_bytes; the call did not run, so send it again once they have been read",
}

// mapTotals follows the results of the maps that have open calls, by their ids. A map sends many calls
// before it knows how large their results are, so only the dispatcher can keep them from all being run.
type mapTotals map[uint64]*mapTotal

type mapTotal struct {
	openCalls   int
	resultBytes uint64
}

// mapPlace is a call's place in its map. It is zero for any other call.
type mapPlace struct {
	total *mapTotal
	// limit is the total of results past which the call must not start.
	limit uint64
}

// add records a call that is accepted.
func (m mapTotals) add(c *call) {
	id := c.request.MapId
	if id == 0 {
		return
	}
	if m[id] == nil {
		m[id] = &mapTotal{}
	}
	m[id].openCalls++
	c.inMap = mapPlace{m[id], m[id].resultBytes + c.request.MapBytes}
}

// remove records a call that is answered.
func (m mapTotals) remove(c *call, result []*pb.Value) {
	total := c.inMap.total
	if total == nil {
		return
	}
	c.inMap.addResults(result)
	if total.openCalls--; total.openCalls == 0 {
		delete(m, c.request.MapId)
	}
}

// addResults records a response's result, or those in a chunk of a run.
func (p mapPlace) addResults(results []*pb.Value) {
	if p.total != nil {
		p.total.resultBytes += uint64(pb.PayloadSize(results))
	}
}

// isPaused reports whether a queued call goes back to its map. One that may have run stays, since its retries are counted here.
func (c *call) isPaused() bool {
	return c.inMap.total != nil && c.inMap.total.resultBytes > c.inMap.limit && c.request.Attempt == 0
}
