package client

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// Versions returns the versions of a function that are kept, newest first.
func (c *Client) Versions(ctx context.Context, function string) ([]*pb.Function, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_ListVersions{ListVersions: &pb.ListVersions{Name: function}}})
	return response.GetFunctions().GetFunctions(), err
}

// Rollback deploys the version that a function's present one replaced, under a new number. If the function has a canary, it withdraws that instead.
func (c *Client) Rollback(ctx context.Context, function string) (*pb.Deployed, error) {
	return c.RollbackTo(ctx, function, 0)
}

// RollbackTo deploys one of the versions that [Client.Versions] lists, under a new number. With a version of zero it is [Client.Rollback].
func (c *Client) RollbackTo(ctx context.Context, function string, version uint32) (*pb.Deployed, error) {
	scheduler, err := c.scheduler.Peer(ctx)
	if err != nil {
		return nil, err
	}
	// The request is never sent to a second scheduler, since two rollbacks would undo each other.
	response, err := scheduler.Request(ctx, &pb.Message{Body: &pb.Message_Rollback{Rollback: &pb.Rollback{Name: function, To: version}}})
	return response.GetResponse().GetDeployed(), err
}

// Promote gives a function's canary all the calls, once it has enough replicas for them.
func (c *Client) Promote(ctx context.Context, function string) (*pb.Deployed, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_Promote{Promote: &pb.Promote{Name: function}}})
	return response.GetDeployed(), err
}
