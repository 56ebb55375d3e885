// Package gpu finds an executor's NVIDIA devices with nvidia-smi, and monitors their use and their health.
package gpu

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/gofrs/flock"
	uberatomic "go.uber.org/atomic"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/topology"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	pollInterval = 2 * time.Second
	// maxMisses is how many listings in a row must lack a device before it counts as lost.
	maxMisses = 2
)

// Inventory is the GPUs that an executor offers.
type Inventory struct {
	// Warnings describe the devices that do not match the configuration.
	Warnings []string

	run          Runner
	fault        uberatomic.Error
	devices      []device
	status       atomic.Pointer[[]*pb.Gpu]
	initialCount int                               // How many devices nvidia-smi listed at the start.
	uuidsByID    atomic.Pointer[map[string]string] // Nil until it lists fewer.
}

type device struct {
	status *pb.Gpu // Replaced and never changed, since readers share it.
	uuid   string  // Empty if nvidia-smi has never listed it.
	misses int     // How many listings in a row have lacked the device.
}

// Find returns the named devices. If named is nil, it returns those in
// CUDA_VISIBLE_DEVICES. If that is not set either, it returns all that nvidia-smi lists.
func Find(ctx context.Context, run Runner, named []string) *Inventory {
	inv := &Inventory{run: run}
	defer inv.publish()
	overridden := named != nil
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && !overridden {
		named = parseVisible(visible)
	}
	if named != nil && len(named) == 0 {
		return inv
	}
	found, err := listDevices(ctx, run)
	if inv.initialCount = len(found); err != nil && !errors.Is(err, exec.ErrNotFound) {
		inv.warn("GPUs cannot be found or measured, because of %v; mend the driver and start hotpin again", err)
	}
	if named == nil {
		for _, d := range found {
			inv.add(d.gpu.Id, d) // Use the UUID, since indexes shift when a device disappears.
		}
	}
	for _, name := range named {
		matches := slices.DeleteFunc(slices.Clone(found), func(d listedDevice) bool { return !d.matchesName(name) })
		for _, d := range matches {
			inv.add(name, d)
		}
		switch {
		case len(matches) > 0:
		case err == nil && !overridden:
			inv.warn("CUDA_VISIBLE_DEVICES names %s, which nvidia-smi does not list, so it is not offered", name)
		case err == nil:
			inv.warn("--gpus names %s, which nvidia-smi does not list; it is offered all the same", name)
			fallthrough
		default:
			inv.devices = append(inv.devices, device{status: &pb.Gpu{Id: name, State: pb.GPUUp, Node: topology.Unknown}})
		}
	}
	return inv
}

// parseVisible reads CUDA_VISIBLE_DEVICES as CUDA does: up to the first entry that is not a device's name.
func parseVisible(list string) []string {
	names := []string{}
	for name := range strings.SplitSeq(list, ",") {
		name = strings.TrimSpace(name)
		isIndex := name != "" && strings.Trim(name, "0123456789") == ""
		if (!isIndex && !strings.HasPrefix(name, "GPU-") && !strings.HasPrefix(name, "MIG-")) || slices.Contains(names, name) {
			break
		}
		names = append(names, name)
	}
	return names
}

// matchesName reports whether a name refers to the device. CUDA accepts an index, or the start of a UUID.
func (d listedDevice) matchesName(name string) bool {
	return name == d.index || strings.HasPrefix(d.gpu.Id, name) || strings.HasPrefix(d.parent, name)
}

func (inv *Inventory) add(name string, d listedDevice) {
	uuid := d.gpu.Id
	if d.gpu.Mig { // The name of a GPU in MIG mode stands for all its MIG devices.
		name = uuid
	}
	if slices.ContainsFunc(inv.devices, func(other device) bool { return other.uuid == uuid || other.status.Id == name }) {
		inv.warn("%s does not name a GPU of its own; name each one once, by its index or its whole UUID", name)
		return
	}
	offered := proto.CloneOf(d.gpu)
	offered.Id = name
	inv.devices = append(inv.devices, device{status: offered, uuid: uuid})
}

// Lock locks a file in dir for each device, until release is called. It drops the devices that another executor has locked.
func (inv *Inventory) Lock(dir string) (release func()) {
	defer inv.publish()
	var locks []*flock.Flock
	inv.devices = slices.DeleteFunc(inv.devices, func(d device) bool {
		if d.uuid == "" {
			return false
		}
		lock := flock.New(filepath.Join(dir, url.PathEscape(d.uuid)))
		locked, err := lock.TryLock()
		if locks = append(locks, lock); !locked && err == nil {
			inv.warn("GPU %s is not offered, because another executor on this machine has it; divide them with --gpus", d.status.Id)
		}
		return !locked && err == nil
	})
	return func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
}

// Visible returns the value of CUDA_VISIBLE_DEVICES for some devices. Once any
// device has disappeared, indexes may have shifted, so it uses UUIDs.
func (inv *Inventory) Visible(ids []string) string {
	names := slices.Clone(ids)
	if uuids := inv.uuidsByID.Load(); uuids != nil {
		for i, id := range ids {
			names[i] = cmp.Or((*uuids)[id], id)
		}
	}
	return strings.Join(names, ",")
}

func (inv *Inventory) warn(format string, args ...any) {
	inv.Warnings = append(inv.Warnings, fmt.Sprintf(format, args...))
}

func (inv *Inventory) publish() {
	var status []*pb.Gpu
	for _, d := range inv.devices {
		status = append(status, d.status)
	}
	inv.status.Store(&status)
}

// Status returns the devices as last seen, always in the same order. The caller must not change them.
func (inv *Inventory) Status() []*pb.Gpu { return *inv.status.Load() }

// Fault returns why the devices are not being measured, or nil.
func (inv *Inventory) Fault() error { return inv.fault.Load() }

// Watch measures the devices until ctx ends. After each measurement, it calls lost for every device that has disappeared.
func (inv *Inventory) Watch(ctx context.Context, lost func(id string)) {
	for slices.ContainsFunc(inv.devices, func(d device) bool { return d.uuid != "" }) {
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return
		}
		found, err := listDevices(ctx, inv.run)
		inv.fault.Store(err)
		uuids := map[string]string{}
		for i, d := range inv.devices {
			inv.devices[i].update(found, err)
			uuids[d.status.Id] = d.uuid
		}
		if err == nil && len(found) < inv.initialCount {
			inv.uuidsByID.Store(&uuids)
		}
		inv.publish()
		for _, d := range inv.devices {
			if d.status.State == pb.GPULost {
				lost(d.status.Id)
			}
		}
	}
}

// update applies a listing to the device. A failure of nvidia-smi does not count as a miss,
// because after a driver upgrade nvidia-smi fails while running processes go on.
func (d *device) update(found []listedDevice, failure error) {
	d.status = proto.CloneOf(d.status)
	d.status.Utilization, d.status.MemoryUsedBytes = nil, nil
	switch i := slices.IndexFunc(found, func(l listedDevice) bool { return l.gpu.Id == d.uuid }); {
	case d.uuid == "" || failure != nil:
	case i >= 0:
		d.misses, d.status.State, d.status.Utilization, d.status.MemoryUsedBytes = 0, pb.GPUUp, found[i].gpu.Utilization, found[i].gpu.MemoryUsedBytes
	default:
		if d.misses++; d.misses >= maxMisses {
			d.status.State = pb.GPULost
		}
	}
}
