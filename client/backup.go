package client

import (
	"context"

	pb "github.com/hotpin/hotpin/messages"
)

// Export returns the part of a backup that follows a cursor, and the next cursor. Both ends are the empty one.
func (c *Client) Export(ctx context.Context, cursor string) (part *pb.BackupPart, next string, err error) {
	response, err := c.scheduler.Request(ctx, &pb.Message{Body: &pb.Message_Export{Export: &pb.Export{Cursor: cursor}}})
	if err != nil {
		return nil, "", err
	}
	part = &pb.BackupPart{}
	return part, response.GetResponse().GetExported().GetCursor(), pb.Unpack(response.Values, part)
}

// CheckStore reads the part of the store that follows a cursor, and says what is damaged there. Both ends are the empty cursor.
func (c *Client) CheckStore(ctx context.Context, cursor string) (*pb.StoreChecked, error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_CheckStore{CheckStore: &pb.CheckStore{Cursor: cursor}}})
	return response.GetStoreChecked(), err
}

// Import stores what a part of a backup has and the cluster lacks. A dry run only finds out whether it could.
func (c *Client) Import(ctx context.Context, part *pb.BackupPart, dryRun bool) error {
	_, err := c.request(ctx, &pb.Message{Values: []*pb.Value{pb.Pack(part)}, Body: &pb.Message_Import{Import: &pb.Import{DryRun: dryRun}}})
	return err
}

// FindBlobs returns those of some blobs that the cluster lacks.
func (c *Client) FindBlobs(ctx context.Context, find *pb.FindBlobs) (missing []*pb.Blob, err error) {
	response, err := c.request(ctx, &pb.Message{Body: &pb.Message_FindBlobs{FindBlobs: find}})
	return response.GetMissingBlobs().GetBlobs(), err
}

// PutBlobs stores one value for each blob, for a part of a backup that is about to be imported.
func (c *Client) PutBlobs(ctx context.Context, blobs []*pb.Blob, values []*pb.Value) error {
	_, err := c.scheduler.Request(ctx, &pb.Message{Values: values, Body: &pb.Message_PutBlobs{PutBlobs: &pb.PutBlobs{Blobs: blobs}}})
	return err
}

// GetBlobs returns a value for each blob that a part of a backup names. A large one has a handle, which the caller must release.
func (c *Client) GetBlobs(ctx context.Context, blobs []*pb.Blob) ([]*pb.Value, error) {
	response, err := c.streaming.Request(ctx, &pb.Message{Body: &pb.Message_GetBlobs{GetBlobs: &pb.GetBlobs{Blobs: blobs}}})
	return response.GetValues(), err
}
