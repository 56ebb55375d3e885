package gpu

import (
	"bytes"
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hotpin/hotpin/internal/base/awake"
	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// smiTimeout allows for a driver that is not kept loaded, on a machine with many devices.
const smiTimeout = 20 * time.Second

// Runner runs a program and returns what it printed, even if it failed.
type Runner func(ctx context.Context, name string, args ...string) ([]byte, error)

// listed is a device as nvidia-smi has it. Its Id is its UUID.
type listed struct {
	*pb.Gpu
	// index and parent are those of the GPU that it is, or is a MIG device of.
	index, parent string
}

var (
	gpuLine = regexp.MustCompile(`^GPU (\d+): (.*) \(UUID: (\S+)\)`)
	migLine = regexp.MustCompile(`^\s+MIG (\S+)\s+Device\s+\d+: \(UUID: (\S+)\)`)
	// migProfile reads like 3g.40gb, or 1c.3g.40gb for a third of that.
	migProfile = regexp.MustCompile(`^(?:(\d)c\.)?(\d)g\.(\d{1,4})gb`)
)

// survey returns the devices that a process could be given. An error means that nothing was learned, and not that there are none.
func survey(ctx context.Context, run Runner) ([]listed, error) {
	ctx, cancel := awake.WithTimeout(ctx, smiTimeout, fmt.Errorf("it did not answer within %s", smiTimeout))
	defer cancel()
	// With a device off the bus, it exits with an error and still lists the others.
	list, err := run(ctx, "nvidia-smi", "-L")
	devices := parseList(list)
	if sawDriver := devices != nil || bytes.Contains(list, []byte("No devices")) || bytes.Contains(list, []byte("device handle")); ctx.Err() != nil || (err != nil && !sawDriver) {
		said, _, _ := strings.Cut(string(bytes.TrimSpace(list)), "\n")
		return nil, fmt.Errorf("nvidia-smi: %w", cmp.Or(context.Cause(ctx), withSaying(err, said)))
	}
	return describe(devices, query(ctx, run, devices)), nil
}

// query measures the GPUs. One that is off the bus can fail a query of all, so then it names those that are listed.
func query(ctx context.Context, run Runner, devices []listed) map[string]map[string]string {
	args := []string{"--query-gpu=uuid,pci.bus_id,mig.mode.current,memory.total,memory.used,utilization.gpu", "--format=csv"}
	table, err := run(ctx, "nvidia-smi", args...)
	if err != nil && devices != nil {
		var gpus []string
		for _, d := range devices {
			gpus = append(gpus, d.parent)
		}
		named, _ := run(ctx, "nvidia-smi", append(args, "--id="+strings.Join(slices.Compact(gpus), ","))...)
		table = slices.Concat(table, []byte("\n"), named)
	}
	return parseTable(table)
}

func withSaying(err error, said string) error {
	if said == "" {
		return err
	}
	return fmt.Errorf("%w (%s)", err, strings.TrimSpace(said))
}

func parseList(text []byte) (devices []listed) {
	var gpu listed
	for line := range strings.Lines(strings.ToValidUTF8(string(text), "?")) {
		if m := gpuLine.FindStringSubmatch(line); m != nil {
			gpu = listed{&pb.Gpu{Id: m[3], Model: m[2]}, m[1], m[3]}
			devices = append(devices, gpu)
		} else if m := migLine.FindStringSubmatch(line); m != nil && gpu.Gpu != nil {
			mig := &pb.Gpu{Id: m[2], Model: gpu.Model + " MIG " + m[1], Mig: true, MemoryBytes: migMemory(m[1])}
			devices = append(slices.DeleteFunc(devices, func(d listed) bool { return d == gpu }), listed{mig, gpu.index, gpu.parent})
		}
	}
	return devices
}

// migMemory takes a profile's gigabytes as decimal, since the name rounds them up.
func migMemory(profile string) float64 {
	m := migProfile.FindStringSubmatch(profile)
	if m == nil {
		return 0
	}
	own, all, gigabytes := *number(cmp.Or(m[1], m[2]), 1), *number(m[2], 1), *number(m[3], 1e9)
	return gigabytes * own / max(all, 1)
}

// parseTable returns each row by its UUID, and each cell by its column's name without the unit.
func parseTable(text []byte) map[string]map[string]string {
	reader := csv.NewReader(bytes.NewReader(text))
	reader.TrimLeadingSpace, reader.LazyQuotes, reader.FieldsPerRecord = true, true, -1
	records, _ := reader.ReadAll() // With those settings, any text is CSV.
	rows := map[string]map[string]string{}
	var header []string
	for _, record := range records {
		if slices.Contains(record, "uuid") {
			header = record
			continue
		}
		row := map[string]string{}
		for i := range min(len(header), len(record)) {
			name, _, _ := strings.Cut(header[i], " ")
			row[name] = record[i]
		}
		rows[row["uuid"]] = row
	}
	return rows
}

func describe(devices []listed, rows map[string]map[string]string) (usable []listed) {
	const mebibyte, perCent, busDigits = 1 << 20, 0.01, len("0000:00:00.0")
	for _, d := range devices {
		row := rows[d.parent]
		bus := row["pci.bus_id"]
		d.State, d.Node = pb.GPUUp, int32(topology.Here.NodeOf(bus[max(0, len(bus)-busDigits):]))
		if !d.Mig {
			if row["mig.mode.current"] == "Enabled" {
				continue // It has yet to be divided, and runs nothing until it is.
			}
			d.MemoryBytes = *cmp.Or(number(row["memory.total"], mebibyte), new(0.0))
			d.MemoryUsedBytes, d.Utilization = number(row["memory.used"], mebibyte), number(row["utilization.gpu"], perCent)
		}
		usable = append(usable, d)
	}
	return usable
}

// number reads a cell such as "81559 MiB", and returns nil for one such as "[N/A]".
func number(cell string, unit float64) *float64 {
	digits, _, _ := strings.Cut(cell, " ")
	if n, err := strconv.ParseUint(digits, 10, 64); err == nil {
		return new(float64(n) * unit)
	}
	return nil
}
