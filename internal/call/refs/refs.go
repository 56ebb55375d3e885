// Package refs fetches a stored value from wherever it is: the executor that
// has kept it, or storage.
package refs

import (
	"context"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// maxHolders is how many executors a Fetcher stays connected to.
const maxHolders = 1024

// Fetcher answers requests for values. A holder is the executor that has kept a result. A Fetcher is safe from any goroutine.
type Fetcher struct {
	network *transport.Network
	storage *transport.Remote
	check   func(ctx context.Context, address string) error
	holders *lru.Cache[string, *transport.Peer]
	dialing singleflight.Group // By address.
}

// NewFetcher returns a Fetcher whose connections end with the network. Dialling an address presents the token
// there, and a reference may name any address, so the Fetcher dials only those for which check returns nil.
func NewFetcher(network *transport.Network, storage *transport.Remote, check func(ctx context.Context, address string) error) *Fetcher {
	disconnect := func(_ string, holder *transport.Peer) { holder.Close() }
	holders, _ := lru.NewWithEvict(maxHolders, disconnect) // Fails only for a size under 1.
	return &Fetcher{network: network, storage: storage, check: check, holders: holders}
}

// Get answers a Get. An executor that drains leaves its results with storage, so storage is asked if the holder fails.
func (f *Fetcher) Get(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	get := m.GetGet()
	if get.Holder == "" {
		return f.storage.Request(ctx, m)
	}
	response, holderErr := f.askHolder(ctx, get.Holder, m)
	if holderErr == nil {
		return response, nil
	}
	response, err := f.storage.Request(ctx, m)
	if errors.Is(err, pb.ErrNotFound) && !errors.Is(holderErr, pb.ErrNotFound) {
		return nil, pb.Errorf(pb.ErrNotFound, "the result %s was kept on a node that is gone (%v); make its call again", get.Key, holderErr)
	}
	return response, err
}

// askHolder asks once more if the connection is lost, since the executor may still be there.
func (f *Fetcher) askHolder(ctx context.Context, address string, m *pb.Message) (*pb.Message, error) {
	for again := false; ; again = true {
		holder, err := f.holder(ctx, address)
		if err != nil {
			return nil, err
		}
		if response, err := holder.Request(ctx, m); err == nil || again || !holder.Lost() {
			return response, err
		}
	}
}

// holder returns a connection to the executor at address. The address is checked before
// every dial, because another program may have taken the port of an executor that has left.
func (f *Fetcher) holder(ctx context.Context, address string) (*transport.Peer, error) {
	connect := func() (any, error) {
		if holder, ok := f.holders.Get(address); ok && !holder.Lost() {
			return holder, nil
		}
		ctx := context.WithoutCancel(ctx) // Other fetches may be waiting for this connection.
		if err := f.check(ctx, address); err != nil {
			return nil, err
		}
		holder, err := f.network.Dial(ctx, address, transport.Handler{})
		if err == nil {
			f.holders.Add(address, holder)
		}
		return holder, err
	}
	select {
	case outcome := <-f.dialing.DoChan(address, connect):
		holder, _ := outcome.Val.(*transport.Peer)
		return holder, outcome.Err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
