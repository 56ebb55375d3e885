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

// Release deletes every machine of a cluster that has stopped, and notes in the
// registry each that it has. If some may have yet to be listed, it says when to call it again.
func (m *Manager) Release(ctx context.Context, providers map[string]provider.Provider, now time.Time) (again time.Duration, err error) {
	for _, p := range m.pools {
		if !p.configured {
			err = errors.Join(err, fmt.Errorf("pool %s has machines, and is no longer in the configuration", p.Name))
			continue
		}
		err = errors.Join(err, m.release(ctx, p, providers[p.Name], now))
		for _, n := range p.nodes {
			if !n.gone && !n.listed {
				again = max(again, n.settled.Sub(now))
			}
		}
	}
	return again, err
}

func (m *Manager) release(ctx context.Context, p *pool, from provider.Provider, now time.Time) error {
	const together = 16
	machines, listErr := from.List(ctx, m.labels(p))
	if paused := p.paused; listErr == nil {
		p.paused = false // Or its orphans would be left alone.
		m.takeListing(p, machines, now)
		p.paused = paused
	} else {
		listErr = fmt.Errorf("list the machines of pool %s: %w", p.Name, listErr)
	}
	nodes := slices.DeleteFunc(slices.Clone(p.nodes), func(n *node) bool { return n.gone || (!n.listed && now.Before(n.settled)) })
	errs := make([]error, len(nodes))
	var deletes errgroup.Group
	deletes.SetLimit(together)
	for i, n := range nodes {
		deletes.Go(func() error {
			errs[i] = from.Delete(ctx, m.labels(p), n.name)
			return nil
		})
	}
	_ = deletes.Wait()
	for i, n := range nodes {
		if n.state == Up && !n.listed && errs[i] == nil {
			errs[i] = errors.New("its executor joined, and the provider has never listed it")
		}
		if errs[i] != nil {
			errs[i] = fmt.Errorf("delete %s: %w", n.name, errs[i])
		} else {
			m.enter(n, Down, now, "the cluster was stopped")
			n.gone = true
		}
	}
	return errors.Join(append(errs, listErr)...)
}
