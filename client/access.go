package client

import (
	"context"
	"crypto/rand"
	"slices"

	"google.golang.org/protobuf/types/known/timestamppb"

	pb "github.com/hotpin/hotpin/messages"
)

// AccessKeys manages the credentials that can call only some functions, and only over HTTP.
type AccessKeys struct{ client *Client }

// AccessKeys returns the cluster's access keys.
func (c *Client) AccessKeys() AccessKeys { return AccessKeys{c} }

// Create makes a key that can call the given functions and their methods, and returns its secret.
// Only a hash of the secret leaves this process, so the secret cannot be shown again.
func (k AccessKeys) Create(ctx context.Context, name string, allow ...string) (secret string, err error) {
	secret = pb.AccessKeyPrefix + rand.Text()
	key := &pb.AccessKey{Name: name, Sha256: pb.HashAccessKey(secret), Allow: slices.Compact(slices.Sorted(slices.Values(allow))), Created: timestamppb.Now()}
	if err := key.Validate(); err != nil {
		return "", err
	}
	if _, err := k.client.request(ctx, &pb.Message{Body: &pb.Message_CreateAccessKey{CreateAccessKey: &pb.CreateAccessKey{Key: key}}}); err != nil {
		return "", err
	}
	return secret, nil
}

// List returns every key, in order of name.
func (k AccessKeys) List(ctx context.Context) ([]*pb.AccessKey, error) {
	response, err := k.client.request(ctx, &pb.Message{Body: &pb.Message_ListAccessKeys{ListAccessKeys: &pb.ListAccessKeys{}}})
	return response.GetAccessKeys().GetKeys(), err
}

// Revoke removes a key. Within a second, every scheduler refuses it and ends its requests. Its jobs still run.
func (k AccessKeys) Revoke(ctx context.Context, name string) error {
	_, err := k.client.request(ctx, &pb.Message{Body: &pb.Message_RevokeAccessKey{RevokeAccessKey: &pb.RevokeAccessKey{Name: name}}})
	return err
}
