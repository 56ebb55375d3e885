// Package gpu finds a node's NVIDIA devices, and follows their use and their health.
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

	"github.com/hotpin/hotpin/internal/host/topology"
	pb "github.com/hotpin/hotpin/messages"
)

const (
	pollInterval = 2 * time.Second
	// lostAfter is how many listings in a row must lack a device.
	lostAfter = 2
)

// Fleet is the devices that a node offers.
type Fleet struct {
	// Warnings say which devices are not as the node was told.
	Warnings []string

	run     Runner
	fault   uberatomic.Error
	devices []device
	status  atomic.Pointer[[]*pb.Gpu]
	listed  int                               // How many devices the machine had at first.
	shifted atomic.Pointer[map[string]string] // UUIDs by id, once it has had fewer.
}

type device struct {
	*pb.Gpu
	uuid   string // Empty if nvidia-smi has never listed it.
	misses int
}

// Find returns the devices that are named or, if named is nil, those that
// CUDA_VISIBLE_DEVICES names or, if that is not set, all that nvidia-smi lists.
func Find(ctx context.Context, run Runner, named []string) *Fleet {
	f := &Fleet{run: run}
	defer f.publish()
	overridden := named != nil
	if visible, set := os.LookupEnv("CUDA_VISIBLE_DEVICES"); set && !overridden {
		named = parseVisible(visible)
	}
	if named != nil && len(named) == 0 {
		return f
	}
	found, err := survey(ctx, run)
	if f.listed = len(found); err != nil && !errors.Is(err, exec.ErrNotFound) {
		f.warn("GPUs cannot be found or measured, because of %v; mend the driver and start hotpin again", err)
	}
	if named == nil {
		for _, d := range found {
			f.add(d.Id, d) // By UUID, since an index names another device once one before it has gone.
		}
	}
	for _, name := range named {
		matches := slices.DeleteFunc(slices.Clone(found), func(d listed) bool { return !d.answersTo(name) })
		for _, d := range matches {
			f.add(name, d)
		}
		switch {
		case len(matches) > 0:
		case err == nil && !overridden:
			f.warn("CUDA_VISIBLE_DEVICES names %s, which nvidia-smi does not list, so it is not offered", name)
		case err == nil:
			f.warn("--gpus names %s, which nvidia-smi does not list; it is offered all the same", name)
			fallthrough
		default:
			f.devices = append(f.devices, device{Gpu: &pb.Gpu{Id: name, State: pb.GPUUp, Node: topology.Unknown}})
		}
	}
	return f
}

// parseVisible reads the list as CUDA does, up to the first entry that is no device's name.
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

// answersTo allows for CUDA taking the start of a UUID.
func (d listed) answersTo(name string) bool {
	return name == d.index || strings.HasPrefix(d.Id, name) || strings.HasPrefix(d.parent, name)
}

func (f *Fleet) add(name string, d listed) {
	uuid := d.Id
	if d.Mig { // A GPU that is divided stands for its parts.
		name = uuid
	}
	if slices.ContainsFunc(f.devices, func(other device) bool { return other.uuid == uuid || other.Id == name }) {
		f.warn("%s does not name a GPU of its own; name each one once, by its index or its whole UUID", name)
		return
	}
	offered := proto.CloneOf(d.Gpu)
	offered.Id = name
	f.devices = append(f.devices, device{Gpu: offered, uuid: uuid})
}

// Claim leaves out the devices that another executor has locked in a folder, and locks the rest until release.
func (f *Fleet) Claim(dir string) (release func()) {
	defer f.publish()
	var locks []*flock.Flock
	f.devices = slices.DeleteFunc(f.devices, func(d device) bool {
		if d.uuid == "" {
			return false
		}
		lock := flock.New(filepath.Join(dir, url.PathEscape(d.uuid)))
		locked, err := lock.TryLock()
		if locks = append(locks, lock); !locked && err == nil {
			f.warn("GPU %s is not offered, because another executor on this machine has it; divide them with --gpus", d.Id)
		}
		return !locked && err == nil
	})
	return func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
}

// Visible returns CUDA_VISIBLE_DEVICES for some devices. Once any has vanished, an index may mean another, so it has UUIDs.
func (f *Fleet) Visible(ids []string) string {
	names := slices.Clone(ids)
	if uuids := f.shifted.Load(); uuids != nil {
		for i, id := range ids {
			names[i] = cmp.Or((*uuids)[id], id)
		}
	}
	return strings.Join(names, ",")
}

func (f *Fleet) warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

func (f *Fleet) publish() {
	var status []*pb.Gpu
	for _, d := range f.devices {
		status = append(status, d.Gpu)
	}
	f.status.Store(&status)
}

// Status returns the devices as last seen, always in one order. They must not be changed.
func (f *Fleet) Status() []*pb.Gpu { return *f.status.Load() }

// Fault is why the devices are not being measured, if they are not.
func (f *Fleet) Fault() error {
	return f.fault.Load()
}

// Watch measures the devices until ctx ends, and tells of each one that vanishes.
func (f *Fleet) Watch(ctx context.Context, lost func(id string)) {
	for slices.ContainsFunc(f.devices, func(d device) bool { return d.uuid != "" }) {
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return
		}
		found, err := survey(ctx, f.run)
		f.fault.Store(err)
		uuids := map[string]string{}
		for i, d := range f.devices {
			f.devices[i].update(found, err)
			uuids[d.Id] = d.uuid
		}
		if err == nil && len(found) < f.listed {
			f.shifted.Store(&uuids)
		}
		f.publish()
		for _, d := range f.devices {
			if d.State == pb.GPULost {
				lost(d.Id)
			}
		}
	}
}

// update does not hold a failure of nvidia-smi against a device. After a driver's upgrade, it fails while running processes go on.
func (d *device) update(found []listed, failure error) {
	d.Gpu = proto.CloneOf(d.Gpu)
	d.Utilization, d.MemoryUsedBytes = nil, nil
	switch i := slices.IndexFunc(found, func(l listed) bool { return l.Id == d.uuid }); {
	case d.uuid == "" || failure != nil:
	case i >= 0:
		d.misses, d.State, d.Utilization, d.MemoryUsedBytes = 0, pb.GPUUp, found[i].Utilization, found[i].MemoryUsedBytes
	default:
		if d.misses++; d.misses >= lostAfter {
			d.State = pb.GPULost
		}
	}
}
