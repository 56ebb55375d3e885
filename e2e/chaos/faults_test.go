//go:build chaos

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"
)

// atOnce is how many faults may overlap. Two may take out a whole tier.
const atOnce = 2

// fault is something that can befall a host. It lasts for about hold.
type fault struct {
	name  string
	tiers []string // All, if nil.
	cause func(c *cluster, h *host, choice int, hold time.Duration)
}

var allFaults = []fault{
	{"kill", nil, func(_ *cluster, h *host, choice int, _ time.Duration) {
		send(syscall.SIGKILL, pick(h.servers(), choice)...)
	}},
	{"stop", nil, func(_ *cluster, h *host, _ int, hold time.Duration) { freeze(hold, h.servers()...) }},
	{"restart", nil, func(_ *cluster, h *host, _ int, _ time.Duration) { send(syscall.SIGTERM, pick(h.servers(), 0)...) }},
	{"isolate", nil, func(c *cluster, h *host, _ int, hold time.Duration) { c.partition(hold, h.site, c.others(h), true) }},
	{"cut one link of", nil, func(c *cluster, h *host, choice int, hold time.Duration) {
		c.partition(hold, h.site, pick(c.others(h), choice), true)
	}},
	{"mute", nil, func(c *cluster, h *host, _ int, hold time.Duration) { c.partition(hold, h.site, c.others(h), false) }},
	{"kill a worker of", []string{"executor"}, func(_ *cluster, h *host, choice int, _ time.Duration) {
		send(syscall.SIGKILL, pick(h.workers(), choice)...)
	}},
	{"stop a worker of", []string{"executor"}, func(_ *cluster, h *host, choice int, hold time.Duration) { freeze(hold, pick(h.workers(), choice)...) }},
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
	defer one.mend(c.t, others...)
	for _, other := range others {
		if bothWays {
			other.cut(c.t, one)
			defer other.mend(c.t, one)
		}
	}
	time.Sleep(hold)
}

// torment causes faults until enough says to stop, and returns when all have ended. Every
// fault befalls every host in a shuffled order, so that a short run has variety, and a long one everything.
func (c *cluster) torment(enough func(faults int) bool) (caused int) {
	random := rand.New(rand.NewPCG(*seed, 0))
	type event struct {
		fault
		host *host
	}
	var deck []event
	var lasting sync.WaitGroup
	defer lasting.Wait()
	for turns := make(chan struct{}, atOnce); !enough(caused); caused++ {
		if len(deck) == 0 {
			for _, f := range allFaults {
				for _, h := range c.hosts {
					if f.tiers == nil || slices.Contains(f.tiers, h.tier) {
						deck = append(deck, event{f, h})
					}
				}
			}
			random.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		}
		e, choice := deck[0], random.IntN(1000)
		deck = deck[1:]
		// Either side of the 3 s after which a member is given up, and now and then past the 15 s for a connection.
		hold := time.Duration(200+random.IntN(5000)) * time.Millisecond
		if random.IntN(25) == 0 {
			hold += 15 * time.Second
		}
		turns <- struct{}{}
		fmt.Printf("%s %s %s (%d, %s)\n", time.Now().UTC().Format("15:04:05.000"), e.name, e.host.namespace, choice, hold)
		lasting.Go(func() {
			e.cause(c, e.host, choice, hold)
			<-turns
		})
		time.Sleep(time.Duration(500+random.IntN(3000)) * time.Millisecond)
	}
	return caused
}
