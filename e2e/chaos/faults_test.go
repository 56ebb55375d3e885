//go:build chaos

package chaos

import (
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"
)

// fault is something that can affect a host, the cluster or a user's jobs.
type fault struct {
	name   string
	effect effect
	tiers  []string // Those whose hosts it can affect; none if it affects no single host.
	// lingers is true if the harm may go on for as long again as the fault, while TCP backs off and timeouts run out.
	lingers bool
	// exclusive is true if no other fault of a host or of the cluster may overlap it.
	exclusive bool
	cause     func(*load, injection)
}

// injection is one occurrence of a fault.
type injection struct {
	fault
	serial   int
	host     *host
	choice   int
	duration time.Duration // About how long it is to last.
}

var (
	members   = []string{"scheduler", "monitor", "executor", "storage"}
	everyTier = append([]string{"redis"}, members...)
	executors = []string{"executor"}
)

var unplannedFaults = []fault{
	{name: "kill", effect: loss, tiers: everyTier, cause: func(l *load, s injection) {
		if s.host.tier == "redis" { // Its second process is a fork that rewrites its file, whose death ends nothing.
			s.choice = 0
		}
		l.terminate(syscall.SIGKILL, s.choice, s.host)
	}},
	{name: "freeze", effect: loss, tiers: everyTier, lingers: true, cause: func(_ *load, s injection) {
		freeze(s.duration, s.host.servers()...)
	}},
	{name: "isolate", effect: loss, tiers: everyTier, lingers: true, cause: func(l *load, s injection) {
		l.partition(s.duration, s.host.site, l.others(s.host), true)
	}},
	{name: "cut one link of", effect: loss, tiers: everyTier, lingers: true, cause: func(l *load, s injection) {
		l.partition(s.duration, s.host.site, pick(l.others(s.host), s.choice), true)
	}},
	{name: "mute", effect: loss, tiers: everyTier, lingers: true, cause: func(l *load, s injection) {
		l.partition(s.duration, s.host.site, l.others(s.host), false)
	}},
	{name: "kill a worker of", effect: loss, tiers: executors, cause: func(_ *load, s injection) {
		send(syscall.SIGKILL, pick(s.host.workers(), s.choice)...)
	}},
	{name: "freeze a worker of", effect: loss, tiers: executors, cause: func(_ *load, s injection) {
		freeze(s.duration, pick(s.host.workers(), s.choice)...)
	}},
	{name: "restart", effect: loss, tiers: []string{"redis"}, cause: (*load).restart}, // hotpin is not told of it.
}

// plannedFaults are those of the cluster that must cost no job a retry.
var plannedFaults = []fault{
	{name: "restart", effect: drain, tiers: members, cause: (*load).restart},
	{name: "restart the executor of a job that hangs", cause: (*load).restartUnderHang},
	{name: "restart the cluster", exclusive: true, cause: (*load).restartAll},
	{name: "freeze the cluster", effect: pause, exclusive: true, cause: (*load).freezeAll},
	{name: "fill the store", effect: shortage, cause: (*load).fillStore},
}

// event returns an injection as the checker is to see it, given when it ran.
func (s injection) event(ran span) event {
	e := event{ran, s.effect}
	if s.lingers {
		e.to = e.to.Add(min(s.duration, maxTCPBackoff))
	}
	if e.effect == loss {
		e.to = e.to.Add(delivery)
	}
	switch {
	case s.host == nil:
	case e.effect == loss && (s.host.tier == "storage" || s.host.tier == "redis"):
		e.effect = outage
	case e.effect == drain && (s.host.tier == "storage" || s.host.tier == "monitor"):
		e.effect = handover
	}
	return e
}

// pick returns one of a list, or none of an empty one.
func pick[T any](list []T, choice int) []T {
	if len(list) == 0 {
		return nil
	}
	return list[choice%len(list):][:1]
}

func freeze(hold time.Duration, pids ...int) {
	send(syscall.SIGSTOP, pids...)
	time.Sleep(hold)
	send(syscall.SIGCONT, pids...)
}

func (c *cluster) others(h *host) []site {
	sites := []site{clients}
	for _, other := range c.hosts {
		if other != h {
			sites = append(sites, other.site)
		}
	}
	return sites
}

func (c *cluster) partition(hold time.Duration, one site, others []site, bothWays bool) {
	one.cut(c.t, others...)
	defer one.heal(c.t, others...)
	for _, other := range others {
		if bothWays {
			other.cut(c.t, one)
			defer other.heal(c.t, one)
		}
	}
	time.Sleep(hold)
}

// terminate signals one server of each of some hosts, all at once, and returns when all that they have now have exited.
func (l *load) terminate(signal syscall.Signal, choice int, hosts ...*host) {
	var chosen, all []int
	for _, h := range hosts {
		servers := h.servers()
		chosen, all = append(chosen, pick(servers, choice)...), append(all, servers...)
	}
	send(signal, chosen...)
	l.require(recovers, l.await(func(context.Context) error {
		if i := slices.IndexFunc(all, func(pid int) bool { return syscall.Kill(pid, 0) == nil }); i >= 0 {
			return fmt.Errorf("the member with pid %d outlives the signal %q", all[i], signal)
		}
		return nil
	}))
}

func (l *load) restart(s injection) { l.terminate(syscall.SIGTERM, 0, s.host) }

// cutOnItsLastRetry is the script of a job that ends as crashed if a planned stop costs it a retry.
var cutOnItsLastRetry = []act{crash, hang, answer}

func (l *load) restartUnderHang(injection) {
	if _, executor := l.hang(cutAgain, cutOnItsLastRetry...); executor != nil {
		l.drain(func() { l.terminate(syscall.SIGTERM, 0, executor) })
	}
}

// restartAll signals the members tier by tier, as `hotpin down` does, or all at once, as a machine that shuts down does.
func (l *load) restartAll(s injection) {
	l.hang(cutOnce, hang, answer)
	l.hang(cutAgain, cutOnItsLastRetry...)
	l.starting.Lock()
	defer l.starting.Unlock()
	l.drain(func() {
		for tiers := range slices.Chunk(members, pick([]int{1, len(members)}, s.choice)[0]) {
			l.terminate(syscall.SIGTERM, 0, l.tier(tiers...)...)
		}
	})
}

// drain notes the time of a graceful stop that is only part of its fault.
func (l *load) drain(stop func()) {
	began := time.Now()
	stop()
	l.jobHistory.noteEvent(event{span{began, time.Now()}, drain})
}

// freezeAll stops every process, Redis and the workers too, for longer than a member may be silent.
func (l *load) freezeAll(s injection) {
	l.starting.Lock()
	defer l.starting.Unlock()
	var pids []int
	for _, h := range l.hosts {
		pids = slices.Concat(pids, h.servers(), h.workers())
	}
	freeze(max(s.duration, 4*time.Second), pids...)
}
