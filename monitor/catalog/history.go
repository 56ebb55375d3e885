package catalog

import (
	"slices"
	"strconv"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/cluster/idempotency"
	pb "github.com/hotpin/hotpin/messages"
)

// historyOf returns the earlier versions that are to be stored with next, newest first.
func historyOf(next *pb.Function, stored *Version, token *pb.Sending) (history []*pb.Function) {
	if stored == nil {
		return nil
	}
	versions := stored.Spec.Versions()
	if idempotency.MayBeDone(token) && proto.Equal(asSent(stored.Spec), asSent(next)) { // An earlier leader stored this very deploy.
		return versions[1:]
	}
	size := 0
	for _, version := range versions[:min(len(versions), limit.Versions-1)] {
		kept := version.Alone()
		if size += kept.SizeVT(); size > limit.HistoryBytes && history != nil {
			break
		}
		history = append(history, kept)
	}
	return history
}

// asSent returns a copy of a version without what the monitor adds to it.
func asSent(spec *pb.Function) *pb.Function {
	sent := proto.CloneOf(spec)
	clearMonitorFields(sent)
	return sent
}

func clearMonitorFields(spec *pb.Function) {
	spec.Version, spec.DeployId, spec.Deployed, spec.CopyOf = 0, 0, nil, 0
	spec.Canary, spec.LastVersion = nil, 0
	spec.SetEarlier(nil)
}

// Versions returns the versions that are stored, newest first, as clients may see them.
func (f *Function) Versions() (public []*pb.Function) {
	if f.canary != nil {
		public = append(public, f.canary.Public)
	}
	if stored := f.Stored(); stored != nil {
		for _, version := range stored.Spec.Versions() {
			public = append(public, version.Public())
		}
	}
	return public
}

// Rollback deploys one of a function's earlier versions again. If it has a canary, and no earlier version is named, that is withdrawn instead.
func (d *Deployer) Rollback(request *pb.Rollback, reply func(*pb.Message)) {
	f := d.catalog.Get(request.Name)
	if f == nil {
		reply(pb.Respond(0, d.catalog.NotFound(request.Name)))
		return
	}
	if f.canary != nil && f.isAt(request.Version) && (request.To == 0 || request.To == f.current.Spec.Version) {
		d.withdraw(f, "a client asked", reply)
		return
	}
	target, err := f.rollbackTarget(request)
	if err != nil {
		reply(pb.Respond(0, err))
		return
	}
	again := asSent(target)
	again.CopyOf = target.Version
	d.deploy(&pb.Deploy{Functions: []*pb.Function{again}}, nil, reply)
}

// isAt reports whether a number is that of the function's stored version or of its canary.
func (f *Function) isAt(version uint32) bool {
	return version == f.current.Spec.Version || (f.canary != nil && version == f.canary.Spec.Version)
}

// rollbackTarget returns the version that a rollback asks for.
func (f *Function) rollbackTarget(request *pb.Rollback) (*pb.Function, error) {
	stored := f.Stored()
	switch {
	case stored != nil && !f.isAt(request.Version):
		return nil, pb.Errorf(pb.ErrConflict, "%s went from version %d to %d meanwhile, perhaps by this rollback; see `hotpin events`", f.Name, request.Version, stored.Spec.Version)
	case f.canary != nil && request.To == f.canary.Spec.Version:
		return nil, pb.Errorf(pb.ErrConflict, "version %d of %s is its canary; `hotpin promote %[2]s` gives it all the calls", request.To, f.Name)
	case stored == nil || stored.Spec.Previous == nil:
		return nil, pb.Errorf(pb.ErrConflict, "%s has no earlier version to return to; deploy the code that you want", f.Name)
	case request.To == 0:
		return stored.Spec.Previous, nil
	case request.To == stored.Spec.Version:
		return nil, pb.Errorf(pb.ErrConflict, "%s is already at version %d; `hotpin versions %[1]s` lists the others", f.Name, request.To)
	}
	var kept []string
	for _, version := range slices.Backward(stored.Spec.Versions()[1:]) {
		if version.Version == request.To {
			return version, nil
		}
		kept = append(kept, strconv.Itoa(int(version.Version)))
	}
	return nil, pb.Errorf(pb.ErrConflict, "%s has no version %d to return to; choose %s", f.Name, request.To, english.WordSeries(kept, "or"))
}
