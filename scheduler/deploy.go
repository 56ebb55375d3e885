package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	pb "github.com/hotpin/hotpin/messages"
)

// deploy has storage take the bundles first, so that the monitor's connection never carries a payload.
func (s *scheduler) deploy(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	deploy := m.GetDeploy()
	if err := cmp.Or(deploy.Validate(), s.checkPayload("the code", m.Values)); err != nil {
		return nil, err
	}
	if err := s.putBundles(ctx, deploy.Functions, m.Values); err != nil {
		return nil, err
	}
	return s.link.Request(ctx, &pb.Message{Body: m.Body, Sending: m.Sending})
}

// putBundles has storage keep the functions' bundles, and makes each function name its bundle by the digest of its manifest.
func (s *scheduler) putBundles(ctx context.Context, functions []*pb.Function, archives []*pb.Value) error {
	if len(archives) > len(functions) {
		return pb.Errorf(pb.ErrInvalid, "the deploy has more bundles than functions; send only those that are used")
	}
	bundles := map[string]*pb.StoredBundle{} // By the name that a function may give.
	for _, archive := range archives {
		stored, err := s.putBundle(ctx, functions[0], "", archive)
		if err != nil {
			return err
		}
		if bundles[stored.Archive] = stored; len(archives) == 1 {
			bundles[""] = stored
		}
	}
	for _, f := range functions {
		switch {
		case f.Dag != nil:
			continue
		case bundles[f.Bundle] != nil:
		case f.Bundle == "" || len(archives) > 0:
			return pb.Errorf(pb.ErrInvalid, "%s needs a bundle: send a ZIP archive as the one value, or set bundle to the SHA-256 of one of several, or of a stored manifest", f.Name)
		default:
			stored, err := s.putBundle(ctx, f, f.Bundle)
			if err != nil {
				return err
			}
			bundles[f.Bundle] = stored
		}
		stored := bundles[f.Bundle]
		f.Bundle, f.LargestFiles = stored.Digest, stored.LargestFiles
	}
	return nil
}

// putBundle sends storage the digest of a manifest, or else a ZIP archive, for a function.
func (s *scheduler) putBundle(ctx context.Context, f *pb.Function, digest string, archive ...*pb.Value) (*pb.StoredBundle, error) {
	response, err := s.link.Storage.Request(ctx, &pb.Message{Values: archive, Body: &pb.Message_PutBundle{PutBundle: &pb.PutBundle{Digest: digest}}})
	if errors.Is(err, pb.ErrNotFound) { // To a client, that code would mean that the function is missing.
		return nil, pb.Errorf(pb.ErrInvalid, "%s was not deployed: %v", f.Name, err)
	} else if err != nil {
		return nil, fmt.Errorf("%s was not deployed, because storage cannot take its code: %w", f.Name, err)
	}
	return response.GetResponse().GetStoredBundle(), nil
}
