// Package redis is the engine for a cluster: Redis or Valkey, alone or behind
// Sentinel, shared by any number of storage members.
//
// A key K is the string "hotpin:key:K" and, since Redis does not order its keys,
// a member of the sorted set "hotpin:keys". That set is rebuilt if it lacks the
// member that marks it as whole. The lease is "hotpin:lease".
package redis

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"syscall"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	keyPrefix = "hotpin:key:"
	indexKey  = "hotpin:keys"
	leaseKey  = "hotpin:lease"
	// wholeMark sorts after every range that is asked for.
	wholeMark = "\xff\xff"

	// replicaWait is how long a replica has to confirm a commit.
	replicaWait = 5 * time.Second
)

// Engine is a pool of connections. Its methods are those of [engine.Engine].
type Engine struct {
	client   *redis.Client
	name     string
	sentinel bool
	maxValue int
}

// Get implements [engine.Engine].
func (e *Engine) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	return get(ctx, e.client, keys)
}

func get(ctx context.Context, from redis.Cmdable, keys []string) ([][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	replies, err := from.MGet(ctx, prefixed(keys)...).Result()
	values := make([][]byte, len(replies))
	for i, reply := range replies {
		if text, ok := reply.(string); ok {
			values[i] = unsafe.Slice(unsafe.StringData(text), len(text)) //nolint:gosec // It is only read, and may be too large to copy.
		}
	}
	return values, err
}

func prefixed(keys []string) []string {
	names := make([]string, len(keys))
	for i, key := range keys {
		names[i] = keyPrefix + key
	}
	return names
}

// Keys implements [engine.Engine].
func (e *Engine) Keys(ctx context.Context, from, to string, limit int) ([]string, error) {
	for {
		together := e.client.Pipeline()
		keys := together.ZRangeArgs(ctx, redis.ZRangeArgs{Key: indexKey, Start: "[" + from, Stop: "(" + to, ByLex: true, Count: int64(limit)})
		together.ZScore(ctx, indexKey, wholeMark)
		if _, err := together.Exec(ctx); !errors.Is(err, redis.Nil) {
			return keys.Val(), err
		}
		if err := e.reindex(ctx); err != nil {
			return nil, err
		}
	}
}

// indexScript looks again for each key, which another storage member may have removed since it was found.
var indexScript = redis.NewScript(`
for i = 2, #KEYS do
	if redis.call('EXISTS', KEYS[i]) == 1 then
		redis.call('ZADD', KEYS[1], 0, string.sub(KEYS[i], #ARGV[1] + 1))
	end
end
return 0`)

// reindex makes the index of a new database, or of one in which it was evicted or deleted.
func (e *Engine) reindex(ctx context.Context) error {
	for cursor := uint64(0); ; {
		names, next, err := e.client.Scan(ctx, cursor, keyPrefix+"*", 1000).Result()
		if err == nil {
			err = indexScript.Run(ctx, e.client, append([]string{indexKey}, names...), keyPrefix).Err()
		}
		if err != nil {
			return err
		}
		if cursor = next; cursor == 0 {
			return e.client.ZAdd(ctx, indexKey, redis.Z{Member: wholeMark}).Err()
		}
	}
}

// Commit implements [engine.Engine]. The client does not send it again after a
// lost connection, since a transaction is tied to the connection that watches.
func (e *Engine) Commit(ctx context.Context, change engine.Change) error {
	expected := change.Expected
	watched := slices.Collect(maps.Keys(expected))
	err := e.client.Watch(ctx, func(tx *redis.Tx) error {
		found, err := get(ctx, tx, watched)
		if err != nil {
			return err
		}
		if !slices.EqualFunc(watched, found, func(key string, value []byte) bool { return bytes.Equal(expected[key], value) }) {
			return engine.ErrChanged
		}
		commands, err := tx.TxPipelined(ctx, func(multi redis.Pipeliner) error {
			for key, value := range change.Writes {
				if len(value) == 0 {
					multi.Del(ctx, keyPrefix+key)
					multi.ZRem(ctx, indexKey, key)
				} else {
					multi.Set(ctx, keyPrefix+key, value, 0)
					multi.ZAdd(ctx, indexKey, redis.Z{Member: key})
				}
			}
			for key, delta := range change.Adds {
				addScript.Eval(ctx, multi, []string{indexKey, keyPrefix + key}, key, delta)
			}
			return nil
		})
		if redis.IsExecAbortError(err) { // It does not say why, which the command that was refused does.
			return cmp.Or(commands[0].Err(), err)
		}
		if err == nil && e.sentinel {
			err = awaitReplica(ctx, tx)
		}
		return err
	}, prefixed(watched)...)
	if errors.Is(err, redis.TxFailedErr) {
		return engine.ErrChanged
	} else if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return fmt.Errorf("%w: Redis hung up, as it does when it stops or its disk is full, so see its log", err)
	}
	return err
}

var addScript = redis.NewScript(`
local count = redis.pcall('INCRBY', KEYS[2], ARGV[2])
if type(count) ~= 'number' then
	redis.call('SET', KEYS[2], 1)
	count = redis.call('INCRBY', KEYS[2], ARGV[2])
end
if count == 0 then
	redis.call('DEL', KEYS[2])
	return redis.call('ZREM', KEYS[1], ARGV[1])
end
return redis.call('ZADD', KEYS[1], 0, ARGV[1])`)

// Space implements [engine.Engine].
func (e *Engine) Space(ctx context.Context) (engine.Space, error) {
	info := e.client.InfoMap(ctx, "memory")
	used, _ := strconv.ParseInt(info.Item("Memory", "used_memory"), 10, 64)
	return engine.Space{Used: used, Free: -1}, info.Err()
}

// awaitReplica returns once a replica has this connection's writes, so that a
// failover keeps them. With none connected, as just after one, there is none to wait for.
func awaitReplica(ctx context.Context, tx *redis.Tx) error {
	info := tx.InfoMap(ctx, "replication")
	if info.Err() != nil || info.Item("Replication", "connected_slaves") == "0" {
		return info.Err()
	}
	confirmed, err := tx.Wait(ctx, 1, replicaWait).Result()
	if err == nil && confirmed == 0 {
		return errors.New("no replica confirmed the write, so a failover could lose it")
	}
	return err
}

// Expiry goes by Redis's wall clock, so the script cuts short a lease that a jump back has made longer.
var leaseScript = redis.NewScript(`
local holder = redis.call('GET', KEYS[1])
if ARGV[3] ~= '0' and (not holder or holder == ARGV[1] or holder == ARGV[2]) then
	redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3])
	return ARGV[1]
elseif ARGV[3] ~= '0' and redis.call('PTTL', KEYS[1]) > tonumber(ARGV[3]) then
	redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
return holder or ''`)

// Lease implements [engine.Engine].
func (e *Engine) Lease(ctx context.Context, holder, ousted string, ttl time.Duration) (string, error) {
	return leaseScript.Run(ctx, e.client, []string{leaseKey}, holder, ousted, ttl.Milliseconds()).Text()
}

// MaxValue implements [engine.Engine].
func (e *Engine) MaxValue() int { return e.maxValue }

// Now implements [engine.Engine].
func (e *Engine) Now(ctx context.Context) (time.Time, error) { return e.client.Time(ctx).Result() }

func (e *Engine) String() string { return e.name }

// Close ends the connections.
func (e *Engine) Close() error { return e.client.Close() }
