package client

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// SetSecret stores a secret, and returns once no replica takes calls with its old value. If a function
// does not load with the new value, the error is [pb.ErrLoadFailed], and the value stays stored.
func (c *Client) SetSecret(ctx context.Context, name, value string) error {
	set := &pb.SetSecret{Name: name, Value: value}
	if err := set.Validate(); err != nil { // A value that is not UTF-8 could not be sent.
		return err
	}
	_, err := c.request(ctx, &pb.Message{Body: &pb.Message_SetSecret{SetSecret: set}})
	return err
}

// DeleteSecret removes a secret. It fails with [pb.ErrConflict] if a function lists it.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	_, err := c.request(ctx, &pb.Message{Body: &pb.Message_DeleteSecret{DeleteSecret: &pb.DeleteSecret{Name: name}}})
	return err
}

// Secrets describes the secrets that are set or that a function lists. It returns no values.
func (c *Client) Secrets(ctx context.Context) (*pb.SecretList, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_ListSecrets{ListSecrets: &pb.ListSecrets{}}})
	return response.GetSecrets(), err
}
