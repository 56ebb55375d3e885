package topology

import (
	"fmt"
	"io"
	"slices"
	"strings"
)

// lineWidth is where a row of cores is folded, not counting the branches to its left.
const lineWidth = 72

// Draw writes the machine as a tree with each core in brackets. Label says how a CPU is shown.
func (m *Machine) Draw(w io.Writer, label func(CPU) string) {
	Nest(m.CPUs).draw(w, label, nil, "", "")
}

func (g *Group) draw(w io.Writer, label func(CPU) string, outer []string, branch, indent string) {
	names := g.Names()
	own := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(outer, name) })
	if branch == "" {
		own = slices.Insert(own, 0, "machine")
	} else if len(own) == 0 {
		own = []string{"others"}
	}
	fmt.Fprintf(w, "%s%s\n", branch, strings.Join(own, ", "))
	for i, part := range g.Parts {
		if i < len(g.Parts)-1 {
			part.draw(w, label, names, indent+"├─ ", indent+"│  ")
		} else {
			part.draw(w, label, names, indent+"└─ ", indent+"   ")
		}
	}
	if g.Parts == nil {
		for _, line := range drawCores(g.CPUs, label) {
			fmt.Fprintf(w, "%s %s\n", indent, line)
		}
	}
}

func drawCores(cpus []CPU, label func(CPU) string) []string {
	lines := []string{""}
	for _, core := range Cores(cpus) {
		var labels []string
		for _, cpu := range core {
			labels = append(labels, label(cpu))
		}
		text := " [" + strings.Join(labels, " ") + "]"
		if core[0].Efficiency {
			text += "e"
		}
		if len(lines[len(lines)-1])+len(text) > lineWidth {
			lines = append(lines, "")
		}
		lines[len(lines)-1] += text
	}
	return lines
}
