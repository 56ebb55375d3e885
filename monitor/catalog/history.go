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
	spec.SetEarlier(nil)
}

// Versions returns the versions that are stored, newest first, as clients may see them.
func (f *Function) Versions() (public []*pb.Function) {
	if stored := f.Stored(); stored != nil {
		for _, version := range stored.Spec.Versions() {
			public = append(public, version.Public())
		}
	}
	return public
}

// Rollback deploys one of a function's earlier versions again.
func (d *Deployer) Rollback(request *pb.Rollback, reply func(*pb.Message)) {
	f := d.catalog.Get(request.Name)
	if f == nil {
		reply(pb.Respond(0, d.catalog.NotFound(request.Name)))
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

// rollbackTarget returns the version that a rollback asks for.
func (f *Function) rollbackTarget(request *pb.Rollback) (*pb.Function, error) {
	stored := f.Stored()
	switch {
	case stored == nil || stored.Spec.Previous == nil:
		return nil, pb.Errorf(pb.ErrConflict, "%s has no earlier version to return to; deploy the code that you want", f.Name)
	case stored.Spec.Version != request.Version:
		return nil, pb.Errorf(pb.ErrConflict, "%s went from version %d to %d meanwhile, perhaps by this rollback; see `hotpin events`", f.Name, request.Version, stored.Spec.Version)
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
