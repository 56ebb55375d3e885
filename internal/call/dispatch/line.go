package dispatch

// line is the calls of one lane, in order of arrival. It is a list that is linked
// through the calls themselves, so any of them can leave in constant time.
type line struct {
	oldest, newest *call
	len            int
}

// neighbours are the calls on either side of a queued call. Each is nil at that end of the line.
type neighbours struct{ older, newer *call }

// add puts a call in its place by age.
func (l *line) add(c *call) {
	place := neighbours{older: l.newest}
	if l.newest != nil && c.arrived.Before(l.newest.arrived) { // The call is back from a replica, so it is among the oldest.
		next := l.oldest
		for next.arrived.Before(c.arrived) {
			next = next.inLine.newer
		}
		place = neighbours{next.inLine.older, next}
	}
	l.join(place.older, c)
	l.join(c, place.newer)
	l.len++
}

// remove takes out a call that is in the line.
func (l *line) remove(c *call) {
	l.join(c.inLine.older, c.inLine.newer)
	c.inLine = neighbours{}
	l.len--
}

// join makes two calls neighbours. Nil stands for an end of the line.
func (l *line) join(older, newer *call) {
	if older == nil {
		l.oldest = newer
	} else {
		older.inLine.newer = newer
	}
	if newer == nil {
		l.newest = older
	} else {
		newer.inLine.older = older
	}
}

// all yields each call with its position, oldest first. The loop may remove the call that it was given.
func (l *line) all(yield func(int, *call) bool) {
	for i, c := 0, l.oldest; c != nil; i++ {
		next := c.inLine.newer
		if !yield(i, c) {
			return
		}
		c = next
	}
}
