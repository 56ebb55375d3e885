package topology

import (
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"
)

// maxCPUs is more CPUs than Linux supports, and few enough that no list can fill the memory.
const maxCPUs = 10_000

var rangePattern = regexp.MustCompile(`^ *\d{1,4} *(- *\d{1,4} *)?$`)

// ParseList reads CPUs as the kernel lists them.
func ParseList(text string) (cpuset.CPUSet, error) {
	if strings.Trim(text, " ") == "" {
		return cpuset.New(), nil
	}
	invalid := func() error { return fmt.Errorf("%.80q is not a list of CPUs, such as 0-3,8", text) }
	var ids []int
	for part := range strings.SplitSeq(text, ",") {
		if !rangePattern.MatchString(part) {
			return cpuset.New(), invalid()
		}
		set, err := cpuset.Parse(strings.ReplaceAll(part, " ", ""))
		if ids = append(ids, set.UnsortedList()...); err != nil || len(ids) > maxCPUs {
			return cpuset.New(), invalid()
		}
	}
	return cpuset.New(ids...), nil
}

func (r Root) path(names ...string) string { return filepath.Join(string(r), filepath.Join(names...)) }

// text returns a file's trimmed content, or "" if it cannot be read. Some kernels end a file with a NUL.
func (r Root) text(dir, name string) string {
	content, _ := os.ReadFile(r.path(dir, name))
	return strings.Trim(string(content), " \r\n\x00")
}

func (r Root) number(dir, name string) (int64, bool) {
	n, err := strconv.ParseInt(r.text(dir, name), 10, 64)
	return n, err == nil
}

// field returns the word after a key, in a file that has one key on each line.
func (r Root) field(dir, name, key string) string {
	for line := range strings.Lines(r.text(dir, name)) {
		if words := strings.Fields(line); len(words) > 1 && words[0] == key {
			return words[1]
		}
	}
	return ""
}

func (r Root) list(dir, name string) cpuset.CPUSet {
	set, _ := ParseList(r.text(dir, name))
	return set
}

// set reads a file that lists CPUs. An old kernel has no such file, so it then reads the bit mask beside it.
func (r Root) set(dir, list, mask string) cpuset.CPUSet {
	if set := r.list(dir, list); !set.IsEmpty() {
		return set
	}
	var ids []int
	if bits, ok := new(big.Int).SetString(strings.ReplaceAll(r.text(dir, mask), ",", ""), 16); ok {
		for id := range min(bits.BitLen(), maxCPUs) {
			if bits.Bit(id) == 1 {
				ids = append(ids, id)
			}
		}
	}
	return cpuset.New(ids...)
}

// numbered returns the paths of entries such as cpu0 and cpu1, by number.
func (r Root) numbered(dir, prefix string) map[int]string {
	paths := map[int]string{}
	entries, _ := os.ReadDir(r.path(dir))
	for _, entry := range entries {
		digits, found := strings.CutPrefix(entry.Name(), prefix)
		if n, err := strconv.Atoi(digits); found && err == nil {
			paths[n] = filepath.Join(dir, entry.Name())
		}
	}
	return paths
}
