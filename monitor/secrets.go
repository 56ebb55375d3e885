package monitor

import (
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/monitor/catalog"
)

// rotation is a request that has stored a secret, and waits for the replicas with the old value to be replaced.
type rotation struct {
	secret string
	reply  func(*pb.Message)
}

// setSecret answers only once every later call will get the new value, so that its sender can then revoke the old one.
func (l *leader) setSecret(set *pb.SetSecret, token *pb.Sending, reply func(*pb.Message)) {
	l.deployer.SetSecret(set, token, func(stored *pb.Message) {
		if stored.Err() != nil {
			reply(stored)
		} else {
			l.rotations = append(l.rotations, rotation{set.Name, reply})
		}
	})
}

// finishRotations answers the rotations that have ended. It must follow a plan, which finds the outdated replicas.
func (l *leader) finishRotations() {
	l.rotations = slices.DeleteFunc(l.rotations, func(r rotation) bool {
		outcome := l.outcomeOfRotation(r.secret)
		if outcome != nil {
			r.reply(outcome)
		}
		return outcome != nil
	})
}

// outcomeOfRotation returns nil while replicas with a secret's old value are being replaced.
func (l *leader) outcomeOfRotation(secret string) *pb.Message {
	outcome := pb.Succeed(0)
	for v := range l.outdatedUsers(secret) {
		if v.Failure() != nil {
			told := proto.CloneOf(v.Failure())
			told.Message = secret + " is set, but " + v.Spec.Name + " keeps its replicas with the old value until a new one loads: " + told.Message
			return pb.Respond(0, told)
		}
		outcome = nil
	}
	return outcome
}

// outdatedUsers yields the version of each outdated replica that has a secret and may still begin a call.
func (l *leader) outdatedUsers(secret string) iter.Seq[*catalog.Version] {
	return func(yield func(*catalog.Version) bool) {
		for r := range l.replicas.All() {
			if !r.Outdated() || r.Status.State == pb.ReplicaDraining {
				continue
			}
			if v := l.replicas.VersionOf(r); v != nil && slices.Contains(v.Spec.Options.GetSecrets(), secret) && !yield(v) {
				return
			}
		}
	}
}

// listSecrets returns what `hotpin secret list` shows.
func (l *leader) listSecrets() *pb.SecretList {
	list, summaries := &pb.SecretList{}, l.catalog.Secrets()
	for _, name := range slices.Sorted(maps.Keys(summaries)) {
		summaries[name].OutdatedReplicas = uint32(len(slices.Collect(l.outdatedUsers(name))))
		list.Secrets = append(list.Secrets, summaries[name])
	}
	return list
}
