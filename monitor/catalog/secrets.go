package catalog

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/dustin/go-humanize/english"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/base/spelling"
	"github.com/hotpin/hotpin/internal/cluster/idempotency"
	pb "github.com/hotpin/hotpin/messages"
)

// secrets are the values that versions name. No version holds one, so a rollback does not bring back an old value.
type secrets struct {
	stored map[string]*pb.Secret
	// writing has the changes that storage has yet to answer. A secret with no revision is being deleted.
	writing map[string]*pb.Secret
}

// WithSecrets returns a version as an executor gets it, with the values of its secrets in its env.
func (c *Catalog) WithSecrets(spec *pb.Function) *pb.Function {
	if len(spec.Options.GetSecrets()) == 0 {
		return spec
	}
	spec = proto.CloneOf(spec)
	env := map[string]string{}
	maps.Copy(env, spec.Options.Env)
	for _, name := range spec.Options.Secrets {
		if secret := c.secrets.stored[name]; secret != nil {
			env[name] = secret.Value
		}
	}
	spec.Options.Env = env
	return spec
}

// SecretsRevision returns a number that changes whenever one of a version's secrets does.
func (c *Catalog) SecretsRevision(spec *pb.Function) (revision uint64) {
	for _, name := range spec.Options.GetSecrets() {
		revision += c.secrets.stored[name].GetRevision()
	}
	return revision
}

// Secrets describes the secrets that are set or that a function lists, by name.
func (c *Catalog) Secrets() map[string]*pb.SecretSummary {
	all := map[string]*pb.SecretSummary{}
	for name, secret := range c.secrets.stored {
		all[name] = &pb.SecretSummary{Name: name, SetAt: secret.SetAt}
	}
	for name, v := range c.secretUses() {
		all[name] = cmp.Or(all[name], &pb.SecretSummary{Name: name})
		all[name].Functions = slices.Compact(append(all[name].Functions, v.Spec.Name))
	}
	return all
}

// secretUses yields each version that may start a replica, with each secret that it lists, in order of function.
func (c *Catalog) secretUses() iter.Seq2[string, *Version] {
	return func(yield func(string, *Version) bool) {
		for _, f := range c.sorted {
			for _, v := range [...]*Version{f.Stored(), f.canary, f.deploying} {
				if v == nil {
					continue
				}
				for _, name := range v.Spec.Options.GetSecrets() {
					if !yield(name, v) {
						return
					}
				}
			}
		}
	}
}

// checkSecrets returns an error unless every secret that specs list is set.
func (c *Catalog) checkSecrets(specs []*pb.Function) error {
	for _, spec := range specs {
		for _, name := range spec.Options.GetSecrets() {
			if change := c.secrets.writing[name]; c.secrets.stored[name] == nil || (change != nil && change.Revision == 0) {
				return pb.Errorf(pb.ErrInvalid, "%s was not deployed, because the secret %s is not set; set it with `hotpin secret set %[2]s`%s", spec.Name, name, c.suggestSecret(name))
			}
		}
	}
	return nil
}

// suggestSecret returns the end of a message about a secret that is not set, if the name of another is close.
func (c *Catalog) suggestSecret(name string) string {
	if meant := spelling.Closest(name, slices.Collect(maps.Keys(c.secrets.stored))); meant != "" && meant != name {
		return fmt.Sprintf(", or did you mean %s?", meant)
	}
	return ""
}

// replaceSecrets takes the secrets that storage has, and acts on each that has changed.
func (c *Catalog) replaceSecrets(list []*pb.Secret) {
	before, after := c.secrets.stored, map[string]*pb.Secret{}
	for _, secret := range list {
		after[secret.Name] = secret
	}
	c.secrets.stored = after
	changed := func(name string) bool { return before[name].GetRevision() != after[name].GetRevision() }
	for name := range before {
		if changed(name) {
			for _, executor := range c.members.OfTier(pb.Executor) { // An executor may have a template with the old value.
				executor.Tell(&pb.Message{Body: &pb.Message_DeleteSecret{DeleteSecret: &pb.DeleteSecret{Name: name}}})
			}
		}
	}
	for name, v := range c.secretUses() {
		if changed(name) {
			v.Scaler.Starts.Forget()
			v.function.MarkDirty()
		}
	}
}

// SetSecret stores a secret. Plans then replace the replicas that have its old value.
func (d *Deployer) SetSecret(set *pb.SetSecret, token *pb.Sending, reply func(*pb.Message)) {
	err := set.Validate()
	if stored := d.catalog.secrets.stored; err == nil && stored[set.Name] == nil && len(stored) >= limit.Secrets {
		err = pb.Errorf(pb.ErrTooLarge, "the cluster has its limit of %d secrets; delete some that `hotpin secret list` shows to be unused", limit.Secrets)
	}
	if err != nil {
		reply(pb.Respond(0, err))
		return
	}
	// Every attempt at one request gives the same revision, so a repeat at the next leader replaces no replica twice.
	secret := &pb.Secret{Name: set.Name, Value: set.Value, Revision: cmp.Or(token.GetRequest(), rand.Uint64()), SetAt: timestamppb.New(d.catalog.now())}
	d.writeSecret(secret, "set", token, reply)
}

// DeleteSecret removes a secret that no function lists.
func (d *Deployer) DeleteSecret(name string, token *pb.Sending, reply func(*pb.Message)) {
	switch summary, invalid := d.catalog.Secrets()[name], pb.ValidateSecretName(name); {
	case invalid != nil:
		reply(pb.Respond(0, invalid))
	case summary == nil && idempotency.MayBeDone(token): // An earlier leader may have deleted it, and gone before it could say so.
		reply(pb.Succeed(0))
	case summary == nil:
		reply(pb.Respond(0, pb.Errorf(pb.ErrNotFound, "no secret %s is set; see `hotpin secret list`%s", name, d.catalog.suggestSecret(name))))
	case summary.Functions != nil:
		reply(pb.Respond(0, pb.Errorf(pb.ErrConflict, "the secret %s is used by %s; first deploy %s without it, or delete %[3]s",
			name, english.WordSeries(summary.Functions, "and"), english.PluralWord(len(summary.Functions), "that", "those"))))
	default:
		d.writeSecret(&pb.Secret{Name: name}, "deleted", token, reply)
	}
}

// writeSecret has storage keep a secret, or remove one that has no revision. The event says that it was done, in a word.
func (d *Deployer) writeSecret(secret *pb.Secret, done string, token *pb.Sending, reply func(*pb.Message)) {
	name, secrets := secret.Name, &d.catalog.secrets
	if secrets.writing[name] != nil {
		reply(pb.Respond(0, pb.Errorf(pb.ErrUnavailable, "another change to the secret %s is being stored; try again", name)))
		return
	} else if secrets.writing == nil {
		secrets.writing = map[string]*pb.Secret{}
	}
	secrets.writing[name] = secret
	put := &pb.PutSecret{Secret: secret, Replaces: secrets.stored[name].GetRevision()}
	d.catalog.write(nil, &pb.Message{Sending: token, Body: &pb.Message_PutSecret{PutSecret: put}}, func(stored *pb.Message) {
		delete(secrets.writing, name)
		if err := stored.Err(); err != nil {
			reply(pb.Respond(0, fmt.Errorf("the secret %s could not be %s: %w", name, done, err)))
			return
		}
		list := slices.DeleteFunc(slices.Collect(maps.Values(secrets.stored)), func(other *pb.Secret) bool { return other.Name == name })
		if secret.Revision != 0 {
			list = append(list, secret)
		}
		d.catalog.replaceSecrets(list)
		d.record(&pb.Event{Kind: "secret", Reason: name + " was " + done})
		reply(pb.Succeed(0))
	})
}
