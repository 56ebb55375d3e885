package launch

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
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// minSecretLength is the length from which a value of the env option is hidden in output. A shorter one, such as "true", appears everywhere.
const minSecretLength = 6

// poolSizeVariables are read by maths libraries when they are first imported. If they were unset, each library would start a thread for every CPU of the machine.
var poolSizeVariables = []string{
	"OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS",
	"NUMBA_NUM_THREADS", "RAYON_NUM_THREADS", "POLARS_MAX_THREADS", "TF_NUM_INTRAOP_THREADS",
}

// withheld are the variables that workers do not get.
var withheld = append([]string{
	"HOTPIN_TOKEN", "HOTPIN_CALL_TOKEN", "HOTPIN_METRICS_TOKEN", "HOTPIN_ALLOCATOR_TOKEN", "HOTPIN_STORE", "HOTPIN_POOLS",
	"OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
}, systemd.Variables...)

// environment returns a worker's variables. Of two entries with one name, the later counts.
func environment(spec Spec, dir string) []string {
	env := []string{"CUDA_DEVICE_ORDER=PCI_BUS_ID"} // This makes a device's index the same as in nvidia-smi.
	env = append(env, slices.DeleteFunc(os.Environ(), isWithheld)...)
	env = append(env, "PWD="+dir, "PYTHONIOENCODING=utf-8:backslashreplace")
	assigned := assignedVariables(spec)
	for name, value := range assigned {
		env = append(env, name+"="+value)
	}
	// A worker that takes on its script's environment keeps the variables that HOTPIN_ASSIGNED names.
	names := append(slices.Sorted(maps.Keys(assigned)), "CUDA_DEVICE_ORDER")
	if len(spec.Pin.Function.Options.GetRequirements()) > 0 {
		names = append(names, "PATH", "VIRTUAL_ENV")
	}
	list, _ := json.Marshal(names) // Strings always encode.
	return append(env, "HOTPIN_ASSIGNED="+string(list))
}

// assignedVariables returns the variables that follow from the function's options and the replica's resources.
func assignedVariables(spec Spec) map[string]string {
	own, env := spec.Pin.Function.Options.GetEnv(), map[string]string{}
	threads, _ := strconv.Atoi(own["OMP_NUM_THREADS"]) // Most of the libraries would follow this variable if their own were unset.
	for _, name := range poolSizeVariables {
		env[name] = strconv.Itoa(cmp.Or(max(threads, 0), int(spec.Pin.Reservation.GetCpus()), 1))
	}
	if share := spec.Pin.Reservation.GetShare(); share > 0 && share < resources.WholeGPU { // JAX and TensorFlow would take most of the device at once.
		env["XLA_PYTHON_CLIENT_PREALLOCATE"], env["TF_FORCE_GPU_ALLOW_GROWTH"] = "false", "true"
	}
	maps.Copy(env, own)
	env["CUDA_VISIBLE_DEVICES"] = spec.VisibleGPUs // It is empty on a CPU thread, which hides every device.
	return env
}

func isWithheld(entry string) bool {
	name, _, _ := strings.Cut(entry, "=")
	return slices.Contains(withheld, name) || entry == transport.HugePages // Huge pages would inflate each worker's memory.
}

// NewRedactor returns a replacer that puts the names of variables in place of their values.
// Each line of a value is replaced by itself, because output is redacted line by line.
// A secret is hidden however short it is, but not each short line of a longer one, such as a brace.
func NewRedactor(options *pb.Options) *strings.Replacer {
	names := map[string]string{}
	hide := func(text, name string) {
		escaped := strings.ReplaceAll(text, `\`, `\\`) // An exception's message or a line of JSON has it in quotes.
		for _, form := range []string{text, escaped, strings.ReplaceAll(escaped, `'`, `\'`), strings.ReplaceAll(escaped, `"`, `\"`)} {
			names[form] = name
		}
	}
	for name, value := range options.GetEnv() {
		if whole := strings.TrimSpace(value); whole != "" && slices.Contains(options.Secrets, name) {
			hide(whole, name)
		}
		for line := range strings.Lines(value) {
			if line = strings.TrimSpace(line); len(line) >= minSecretLength {
				hide(line, name)
			}
		}
	}
	var pairs []string
	for _, secret := range slices.SortedFunc(maps.Keys(names), func(a, b string) int { return len(b) - len(a) }) { // The longest go first, since one secret may begin with another.
		pairs = append(pairs, secret, "[$"+names[secret]+"]")
	}
	return strings.NewReplacer(pairs...)
}
