package executor

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/hotpin/hotpin/internal/cluster/resources"
	"github.com/hotpin/hotpin/internal/host/systemd"
	"github.com/hotpin/hotpin/messages/transport"
)

// shortestSecret is the length from which a value of env is hidden in output. A shorter one, such as "true", is everywhere.
const shortestSecret = 6

// poolSizes are read by maths libraries when they are first imported. Unset, each would start a thread for every CPU of the machine.
var poolSizes = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
	"NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS",
}

// withheld are the variables that workers do not get.
var withheld = append([]string{
	"HOTPIN_TOKEN", "HOTPIN_CALL_TOKEN", "HOTPIN_METRICS_TOKEN", "HOTPIN_ALLOCATOR_TOKEN", "HOTPIN_STORE", "HOTPIN_POOLS",
	"OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
}, systemd.Variables...)

// environment is a worker's. Of two entries with one name, the later counts.
func (r *replica) environment(dir string) []string {
	env := []string{"CUDA_DEVICE_ORDER=PCI_BUS_ID"} // So that an index means what it does to nvidia-smi.
	env = append(env, slices.DeleteFunc(os.Environ(), isWithheld)...)
	env = append(env, "PWD="+dir, "PYTHONIOENCODING=utf-8:backslashreplace")
	assigned := r.assignedVariables()
	for name, value := range assigned {
		env = append(env, name+"="+value)
	}
	// A worker that takes on its script's environment keeps these.
	names := append(slices.Sorted(maps.Keys(assigned)), "CUDA_DEVICE_ORDER")
	if len(r.function.Options.GetRequirements()) > 0 {
		names = append(names, "PATH", "VIRTUAL_ENV")
	}
	list, _ := json.Marshal(names) // Strings always can be.
	return append(env, "HOTPIN_ASSIGNED="+string(list))
}

// assignedVariables are those that follow from the function's options and the replica's resources.
func (r *replica) assignedVariables() map[string]string {
	own, env := r.function.Options.GetEnv(), map[string]string{}
	threads, _ := strconv.Atoi(own["OMP_NUM_THREADS"]) // The libraries would follow it, if they had no variable of their own set.
	for _, name := range poolSizes {
		env[name] = strconv.Itoa(cmp.Or(max(threads, 0), int(r.grant.GetCpus()), 1))
	}
	if share := r.grant.GetShare(); share > 0 && share < resources.Whole { // JAX and TensorFlow would take most of the device at once.
		env["XLA_PYTHON_CLIENT_PREALLOCATE"], env["TF_FORCE_GPU_ALLOW_GROWTH"] = "false", "true"
	}
	maps.Copy(env, own)
	env["CUDA_VISIBLE_DEVICES"] = r.node.gpus.Visible(r.grant.GetGpus()) // Empty on a CPU thread, which hides every device.
	return env
}

func isWithheld(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return slices.Contains(withheld, name) || entry == transport.HugePages // Which would swell each worker.
}

// hider replaces the values of env with their names. It goes line by line, as output does.
func hider(env map[string]string) *strings.Replacer {
	names := map[string]string{}
	for name, value := range env {
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= shortestSecret {
				names[line] = name
			}
		}
	}
	var pairs []string
	for _, secret := range slices.SortedFunc(maps.Keys(names), func(a, b string) int { return len(b) - len(a) }) { // One may begin another.
		pairs = append(pairs, secret, "[$"+names[secret]+"]")
	}
	return strings.NewReplacer(pairs...)
}
