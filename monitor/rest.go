package monitor

import "time"

// longestRest stands for ever, since only a call or a deploy can change what such a function wants.
const longestRest = 1000 * time.Hour

// awakeFunctions returns those that a plan has to look at, by name.
func (c *core) awakeFunctions() (awake []*function) {
	for r := range c.replicas() {
		c.functionOf(r).rouse()
	}
	for _, m := range c.members {
		for _, d := range m.demand {
			c.functions[d.Function].rouse()
		}
	}
	for _, f := range c.sorted {
		if !c.now.Before(f.restUntil) {
			awake = append(awake, f)
		}
	}
	return awake
}

func (f *function) rouse() {
	if f != nil {
		f.restUntil = time.Time{}
	}
}

// letRest follows a plan and its routes. A function that has a replica or a call is roused again before the next.
func (c *core) letRest(planned []*function) {
	for _, f := range planned {
		v := f.current
		if f.deploying != nil || v == nil || v.Dag.GetColocate() != nil || (v.failure != nil && !v.rejected) ||
			v.decision.Replicas > 0 || v.lost > 0 || !v.stuckSince.IsZero() {
			continue
		}
		if f.restUntil = v.decision.Review; f.restUntil.IsZero() {
			f.restUntil = c.now.Add(longestRest)
		}
	}
}
