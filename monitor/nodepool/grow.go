package nodepool

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/monitor/provider"
)

// dearestAlternative is how much more a size may cost than one that is held up only for the moment.
const dearestAlternative = 1.5

// option is a size of a pool.
type option struct {
	provider.Size
	tally *tally
	bin   bin
	known bool
}

func (d *decision) options() (options []*option) {
	for _, t := range d.pools {
		for _, size := range t.Sizes {
			o := &option{Size: size, tally: t}
			o.bin, o.known = t.binOf(size, d.now)
			options = append(options, o)
		}
	}
	return options
}

// awaitsReplicas returns a node that is empty, or has yet to report. Placement has tried those that hold anything.
func (p *pool) awaitsReplicas(n *node, now time.Time) (b bin, awaits bool) {
	switch {
	case !n.counts() || !p.configured:
		return b, false
	case n.executor != nil:
		return n.executor.bin(), n.executor.Replicas == 0
	}
	return p.binOf(p.size(n.size), now)
}

// cost is its price, with weight deciding between sizes that have none.
func (o *option) cost() float64 { return o.Price + 1e-9*o.Weight }

// preferred orders sizes that cost the same: the larger, then the one with fewer nodes, so that zones fill evenly.
func preferred(a, b *option) int {
	return cmp.Or(cmp.Compare(b.Memory, a.Memory), b.CPUs-a.CPUs, cmp.Compare(b.Disk, a.Disk),
		a.tally.bySize[a.Name]-b.tally.bySize[b.Name], cmp.Compare(a.Name, b.Name))
}

func cheapest(a, b *option) int { return cmp.Or(cmp.Compare(a.cost(), b.cost()), preferred(a, b)) }

// meet packs the waiting replicas into the nodes that there are, and asks for more for the rest.
func (d *decision) meet(wants []*want, options []*option) {
	for _, w := range wants {
		w.worth = math.Inf(1)
		for _, o := range options {
			if p := pack(o.bin, []*want{{Shape: w.Shape, left: math.MaxInt}}); o.known && p != nil {
				w.worth = min(w.worth, o.cost()/float64(p[0].number))
			}
		}
	}
	open := slices.Clone(wants)
	for _, t := range d.pools {
		for _, n := range t.nodes {
			if b, awaits := t.awaitsReplicas(n, d.now); awaits && len(open) > 0 {
				p := pack(b, open)
				t.reserved[n], open = p != nil, t.accept(p, open, n.size, n.state)
			}
		}
	}
	for len(open) > 0 {
		if best := d.choose(open, options); best != nil {
			d.boot(best.option, best.packing.String())
			open = best.tally.accept(best.packing, open, best.Name, Requested)
		} else {
			d.explore(open[0], options)
			open = open[1:]
		}
	}
	for _, w := range wants {
		for _, demand := range w.demands {
			d.verdicts[demand.ID] = w.verdict(options)
		}
	}
}

// accept counts replicas as housed, and returns the wants that still have some to house.
func (t *tally) accept(p packing, open []*want, size string, state State) []*want {
	for _, part := range p {
		part.left -= part.number
		part.await(t, size, state)
		t.request.add(part.amounts(), float64(part.number))
	}
	return slices.DeleteFunc(open, func(w *want) bool { return w.left == 0 })
}

// candidate is an option, with what a new node of it would hold.
type candidate struct {
	*option
	packing packing
	// value is what that is worth for its cost. It is 1 for a node full of the replicas that it suits best.
	value float64
	// enough says that its pool's max_nodes leaves room for as many of it as it would take.
	enough bool
}

// choose returns the best node to ask for that holds one of the first want, or else notes in that why there is none.
func (d *decision) choose(open []*want, options []*option) *candidate {
	w, total := open[0], 0.0
	for _, other := range open {
		if !math.IsInf(other.worth, 1) {
			total += float64(other.left) * other.worth
		}
	}
	var candidates []*candidate
	for _, o := range options {
		if o.known && o.bin.fits(w.Shape) && o.affordable() {
			c := &candidate{option: o, packing: pack(o.bin, open)}
			c.value, c.enough = c.packing.worth()/o.cost(), !exceeds(total/c.packing.worth(), float64(o.tally.MaxNodes-o.tally.machines))
			candidates = append(candidates, c)
		}
	}
	slices.SortStableFunc(candidates, better)
	var waitingFor *candidate
	for _, c := range candidates {
		if waitingFor != nil && exceeds(waitingFor.value, dearestAlternative*c.value) {
			continue
		}
		h := c.tally.hold(c.Size, d.now)
		if h == nil {
			return c
		}
		if c.tally.isFull(c.Size) && c.tally.MaxNodes > 0 {
			c.tally.crowdedOut = &w.Shape
		}
		if w.refuse(c.tally, h); !h.lasting {
			waitingFor = cmp.Or(waitingFor, c)
		}
	}
	return nil
}

func (o *option) affordable() bool {
	return o.tally.MaxSpend == 0 || !exceeds(o.Price, o.tally.MaxSpend)
}

// better prefers value, unless small nodes would use up a pool's max_nodes before they held all.
func better(a, b *candidate) int {
	switch x, y := a.packing.worth(), b.packing.worth(); {
	case a.tally == b.tally && (!a.enough || !b.enough) && (exceeds(x/y, 1) || exceeds(y/x, 1)):
		return cmp.Compare(y, x)
	case exceeds(a.value/b.value, 1) || exceeds(b.value/a.value, 1):
		return cmp.Compare(b.value, a.value)
	}
	return preferred(a.option, b.option)
}

// await has it count on a node, unless that is only one more try at a provider that keeps refusing.
func (w *want) await(t *tally, size string, state State) {
	if trouble := t.troubles[size]; state == Requested && trouble != nil && trouble.refused && trouble.failures >= persistent {
		w.refuse(t, trouble.backingOff())
	} else {
		w.coming = true
	}
}

func (w *want) refuse(t *tally, h *hold) {
	if t.held = h.reason; w.hold == nil || (w.hold.lasting && !h.lasting) {
		w.hold = &hold{fmt.Sprintf("pool %s adds no node: %s", t.Name, h.reason), h.lasting}
	}
}

// explore has one node of an unknown size booted, for a want that no known size is going to house.
func (d *decision) explore(w *want, options []*option) {
	if w.coming || (w.hold != nil && !w.hold.lasting) {
		return
	}
	for _, o := range slices.SortedStableFunc(slices.Values(options), cheapest) {
		if o.known || !o.affordable() {
			continue
		}
		t := o.tally
		i := slices.IndexFunc(t.nodes, func(n *node) bool { return n.size == o.Name && n.counts() && n.executor == nil })
		state := Requested
		if i >= 0 {
			t.reserved[t.nodes[i]], state = true, t.nodes[i].state
		} else if h := t.hold(o.Size, d.now); h != nil && !t.creating[o.Name] {
			w.refuse(t, h)
			continue
		} else if !t.creating[o.Name] {
			d.boot(o, "to learn whether it has room for "+w.demands[0].Function)
		}
		w.await(t, o.Name, state)
		return
	}
}

func (w *want) verdict(options []*option) Verdict {
	switch {
	case w.coming:
		return Verdict{Coming, "a node for it is booting"}
	case w.hold != nil && w.hold.lasting:
		return Verdict{Blocked, w.hold.reason}
	case w.hold != nil:
		return Verdict{Coming, w.hold.reason}
	}
	var sizes []string
	for _, o := range options {
		if has := fmt.Sprintf("%s/%s has %s", o.tally.Name, o.Name, o.bin.Capacity); o.affordable() {
			sizes = append(sizes, has)
		} else {
			sizes = append(sizes, has+", and costs more than max_spend")
		}
	}
	return Verdict{Impossible, fmt.Sprintf("no size of any pool offers %s (%s); ask for less, or add a size that declares it", w.Request, english.OxfordWordSeries(sizes, "and"))}
}

// String is a reason for a boot.
func (p packing) String() string {
	replicas, first := 0, p[0].demands[0].Function
	for _, part := range p {
		replicas += part.number
	}
	if len(p) > 1 || len(p[0].demands) > 1 {
		first += " and others"
	}
	return fmt.Sprintf("for %s of %s that found no room", english.Plural(replicas, "replica", ""), first)
}

// bootBest asks for a node of the first size that a pool may have, and reports whether there was one.
func (d *decision) bootBest(t *tally, options []*option, order func(a, b *option) int, reason string) bool {
	var first *hold
	for _, o := range slices.SortedStableFunc(slices.Values(options), order) {
		if o.tally != t {
			continue
		}
		h := t.hold(o.Size, d.now)
		if h == nil {
			d.boot(o, reason)
			return true
		}
		if first = cmp.Or(first, h); !h.lasting {
			break // Nobody is waiting, so a dearer size is not worth it.
		}
	}
	if first != nil {
		t.held = first.reason
	}
	return false
}

func (d *decision) keepFloor(t *tally, options []*option) {
	for t.capacity < t.MinNodes {
		if !d.bootBest(t, options, cheapest, fmt.Sprintf("to have its min_nodes of %d", t.MinNodes)) {
			return
		}
	}
}
