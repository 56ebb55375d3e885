// Package entries fetches a stored value from wherever it is: the executor that
// has kept it, or storage.
package entries

import (
	"context"
	"errors"

	lru "github.com/hashicorp/golang-lru/v2"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/transport"
)

// holdersKept is how many executors a connection is kept to.
const holdersKept = 1024

// Fetcher is safe from any goroutine.
type Fetcher struct {
	network *transport.Network
	storage *transport.Remote
	holders *lru.Cache[string, *transport.Remote]
}

// NewFetcher returns a Fetcher whose connections end with the network.
func NewFetcher(network *transport.Network, storage *transport.Remote) *Fetcher {
	hangUp := func(_ string, holder *transport.Remote) { holder.SetAddresses(nil) }
	holders, _ := lru.NewWithEvict(holdersKept, hangUp) // Fails only for a size under 1.
	return &Fetcher{network, storage, holders}
}

// Get answers a Get. An executor that drains leaves its results with storage, so that is asked second.
func (f *Fetcher) Get(ctx context.Context, m *pb.Message) (*pb.Message, error) {
	get := m.GetGet()
	if get.Holder == "" {
		return f.storage.Request(ctx, m)
	}
	response, unheld := f.holder(get.Holder).Request(ctx, m)
	if unheld == nil {
		return response, nil
	}
	response, err := f.storage.Request(ctx, m)
	if errors.Is(err, pb.ErrNotFound) && !errors.Is(unheld, pb.ErrNotFound) {
		return nil, pb.Errorf(pb.ErrNotFound, "the result %s was kept on a node that is gone (%v); make its call again", get.Key, unheld)
	}
	return response, err
}

func (f *Fetcher) holder(address string) *transport.Remote {
	if holder, ok := f.holders.Get(address); ok {
		return holder
	}
	holder := f.network.Remote(transport.Service{Tier: pb.Executor}, address)
	if earlier, ok, _ := f.holders.PeekOrAdd(address, holder); ok {
		return earlier
	}
	return holder
}
