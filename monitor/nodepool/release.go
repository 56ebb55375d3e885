package nodepool

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/hotpin/hotpin/monitor/provider"
)

// Release deletes every machine of a cluster that has stopped, and marks each as gone in the registry. Unlike the other
// methods, it calls the providers itself. If some machines may be too new to be listed, it returns when to call it again.
func (m *Manager) Release(ctx context.Context, providers map[string]provider.Provider, now time.Time) (again time.Duration, err error) {
	for _, p := range m.pools {
		if !p.configured {
			err = errors.Join(err, fmt.Errorf("pool %s has machines, and is no longer in the configuration", p.config.Name))
			continue
		}
		err = errors.Join(err, m.release(ctx, p, providers[p.config.Name], now))
		for _, n := range p.nodes {
			if !n.gone && !n.everListed {
				again = max(again, n.listedBy.Sub(now))
			}
		}
	}
	return again, err
}

func (m *Manager) release(ctx context.Context, p *pool, from provider.Provider, now time.Time) error {
	const maxConcurrentDeletes = 16
	machines, listErr := from.List(ctx, m.labels(p))
	if listErr == nil {
		m.applyListing(p, machines, true, now)
	} else {
		listErr = fmt.Errorf("list the machines of pool %s: %w", p.config.Name, listErr)
	}
	nodes := slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return n.gone || (!n.everListed && now.Before(n.listedBy)) })
	errs := make([]error, len(nodes))
	var deletes errgroup.Group
	deletes.SetLimit(maxConcurrentDeletes)
	for i, n := range nodes {
		deletes.Go(func() error {
			errs[i] = from.Delete(ctx, m.labels(p), n.name)
			return nil
		})
	}
	_ = deletes.Wait()
	for i, n := range nodes {
		if n.state == stateUp && !n.everListed && errs[i] == nil {
			errs[i] = errors.New("its executor joined, and the provider has never listed it")
		}
		if errs[i] != nil {
			errs[i] = fmt.Errorf("delete %s: %w", n.name, errs[i])
		} else {
			m.transition(n, stateDown, now, "the cluster was stopped")
			n.gone = true
		}
	}
	return errors.Join(append(errs, listErr)...)
}
