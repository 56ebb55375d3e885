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
	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

// smiTimeout is long enough to load the driver on a machine with many devices.
const smiTimeout = 20 * time.Second

// Runner runs a program and returns what it printed, even if it failed.
type Runner func(ctx context.Context, name string, args ...string) ([]byte, error)

// listedDevice is a device as nvidia-smi lists it. The Id of its gpu is its UUID.
type listedDevice struct {
	gpu *pb.Gpu
	// index and parent are the index and UUID of the whole GPU. For a MIG device, that is the GPU of which it is a part.
	index, parent string
}

var (
	gpuLine = regexp.MustCompile(`^GPU (\d+): (.*) \(UUID: (\S+)\)`)
	migLine = regexp.MustCompile(`^\s+MIG (\S+)\s+Device\s+\d+: \(UUID: (\S+)\)`)
	// migProfile matches a profile such as 3g.40gb, or 1c.3g.40gb for a third of that.
	migProfile = regexp.MustCompile(`^(?:(\d)c\.)?(\d)g\.(\d{1,4})gb`)
)

// listDevices returns the devices that a process could be given. An error means that nothing is known, not that there are no devices.
func listDevices(ctx context.Context, run Runner) ([]listedDevice, error) {
	ctx, cancel := awake.WithTimeout(ctx, smiTimeout, fmt.Errorf("it did not answer within %s", smiTimeout))
	defer cancel()
	// When a device has fallen off the bus, nvidia-smi exits with an error and still lists the others.
	list, err := run(ctx, "nvidia-smi", "-L")
	devices := parseList(list)
	if sawDriver := devices != nil || bytes.Contains(list, []byte("No devices")) || bytes.Contains(list, []byte("device handle")); ctx.Err() != nil || (err != nil && !sawDriver) {
		if firstLine, _, _ := strings.Cut(string(bytes.TrimSpace(list)), "\n"); firstLine != "" {
			err = fmt.Errorf("%w (%s)", err, strings.TrimSpace(firstLine))
		}
		return nil, fmt.Errorf("nvidia-smi: %w", cmp.Or(context.Cause(ctx), err))
	}
	return withMeasurements(devices, query(ctx, run, devices)), nil
}

// query measures the GPUs. A GPU that has fallen off the bus can fail a query of all, so query then asks for the listed ones by name.
func query(ctx context.Context, run Runner, devices []listedDevice) map[string]map[string]string {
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

func parseList(text []byte) (devices []listedDevice) {
	var last listedDevice // The last whole GPU.
	for line := range strings.Lines(strings.ToValidUTF8(string(text), "?")) {
		if m := gpuLine.FindStringSubmatch(line); m != nil {
			last = listedDevice{&pb.Gpu{Id: m[3], Model: m[2]}, m[1], m[3]}
			devices = append(devices, last)
		} else if m := migLine.FindStringSubmatch(line); m != nil && last.gpu != nil {
			mig := &pb.Gpu{Id: m[2], Model: last.gpu.Model + " MIG " + m[1], Mig: true, MemoryBytes: migMemory(m[1])}
			devices = append(slices.DeleteFunc(devices, func(d listedDevice) bool { return d == last }), listedDevice{mig, last.index, last.parent})
		}
	}
	return devices
}

// migMemory returns a MIG profile's memory in bytes. It takes the gigabytes as decimal, since the profile's name rounds them up.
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

func withMeasurements(devices []listedDevice, rows map[string]map[string]string) (usable []listedDevice) {
	const mebibyte, perCent, busDigits = 1 << 20, 0.01, len("0000:00:00.0")
	for _, d := range devices {
		g, row := d.gpu, rows[d.parent]
		bus := row["pci.bus_id"]
		g.State, g.Node = pb.GPUUp, int32(topology.Here.NodeOf(bus[max(0, len(bus)-busDigits):]))
		if !g.Mig {
			if row["mig.mode.current"] == "Enabled" {
				continue // A GPU in MIG mode runs nothing until it has been divided.
			}
			g.MemoryBytes = *cmp.Or(number(row["memory.total"], mebibyte), new(0.0))
			g.MemoryUsedBytes, g.Utilization = number(row["memory.used"], mebibyte), number(row["utilization.gpu"], perCent)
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
