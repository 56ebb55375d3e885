package redis

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	// catchUpTimeout is how long a connected replica has to catch up before a commit is refused.
	catchUpTimeout = 2 * time.Second
	// confirmTimeout is how long a replica has to confirm a commit that was made, unless the request ends sooner.
	confirmTimeout = 20 * time.Second
)

var probeScript = redis.NewScript(evenIfFull + `
return redis.call('SET', 'hotpin:probe', '')`)

// replicated writes, and returns once a replica has the write, so that a failover keeps it.
// Redis cannot take a write back, so a replica first has to confirm a write that does not matter.
func replicated(ctx context.Context, conn *redis.Tx, write func() error) error {
	if err := probeReplicas(ctx, conn); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	confirmed, err := awaitReplica(ctx, conn, confirmTimeout)
	if err == nil && !confirmed {
		return errors.New("its replica was lost during this change, which Redis has made but a failover could undo")
	}
	return err
}

// probeReplicas fails unless a replica is following the primary now.
func probeReplicas(ctx context.Context, conn *redis.Tx) error {
	together := conn.Pipeline()
	info := together.Info(ctx, "replication")
	probeScript.Eval(ctx, together, nil)
	if _, err := together.Exec(ctx); err != nil {
		return err
	}
	if strings.Contains(info.Val(), "connected_slaves:0") {
		return fmt.Errorf("%w, so a failover would lose this change", engine.ErrNoReplica)
	}
	confirmed, err := awaitReplica(ctx, conn, catchUpTimeout)
	if err == nil && !confirmed {
		return fmt.Errorf("%w (one is resyncing, or does not answer), so a failover would lose this change", engine.ErrNoReplica)
	}
	return err
}

// awaitReplica says whether a replica confirmed this connection's writes in time.
func awaitReplica(ctx context.Context, conn *redis.Tx, timeout time.Duration) (bool, error) {
	if deadline, ok := ctx.Deadline(); ok {
		timeout = min(timeout, time.Until(deadline)*9/10) // The wait ends before ctx does, so that the error names the cause.
	}
	replicas, err := conn.Wait(ctx, 1, max(timeout, time.Millisecond)).Result() // Zero would mean for ever.
	return replicas > 0, err
}
