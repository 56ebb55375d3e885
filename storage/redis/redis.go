// Package redis is the engine for a cluster: Redis or Valkey, alone or behind
// Sentinel, shared by any number of storage members.
//
// A key K is the string "hotpin:key:K" and, since Redis does not order its keys,
// a member of the sorted set "hotpin:keys". That set is rebuilt if it lacks the
// member that marks it as whole. The lease is "hotpin:lease". With Sentinel,
// "hotpin:probe" is written to see whether a replica is following.
package redis

import (
	"context"
	"errors"
	"strconv"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/hotpin/hotpin/storage/engine"
)

const (
	keyPrefix = "hotpin:key:"
	indexKey  = "hotpin:keys"
	leaseKey  = "hotpin:lease"
	// stagedPrefix begins keys that exist only inside a transaction.
	stagedPrefix = "hotpin:staged:"
	// completeMark is the member that marks the index as complete. It sorts after every range that is asked for.
	completeMark = "\xff\xff"
)

// evenIfFull begins a script that must work at maxmemory. Redis never refuses a
// delete, and refuses nothing to a script that has begun to write.
const evenIfFull = `redis.call('DEL', 'hotpin:absent')`

// Engine is a pool of connections. Its methods are those of [engine.Engine].
type Engine struct {
	client   *redis.Client
	name     string
	sentinel bool
	maxValue int
	shortage engine.Shortage
	// committing has a token for each commit that has a connection. It leaves
	// some for reads and the lease while commits wait for a replica.
	committing chan struct{}
}

// Get implements [engine.Engine].
func (e *Engine) Get(ctx context.Context, keys ...string) ([][]byte, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	replies, err := e.client.MGet(ctx, prefixed(keys)...).Result()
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
		together.ZScore(ctx, indexKey, completeMark)
		if _, err := together.Exec(ctx); !errors.Is(err, redis.Nil) {
			return keys.Val(), err
		}
		if err := e.reindex(ctx); err != nil {
			return nil, err
		}
	}
}

// indexScript looks again for each key, which another storage member may have removed since it was found.
// Its arguments are the keys' prefix and, with the last keys, completeMark.
var indexScript = redis.NewScript(evenIfFull + `
for i = 2, #KEYS do
	if redis.call('EXISTS', KEYS[i]) == 1 then
		redis.call('ZADD', KEYS[1], 0, string.sub(KEYS[i], #ARGV[1] + 1))
	end
end
if ARGV[2] ~= '' then
	redis.call('ZADD', KEYS[1], 0, ARGV[2])
end
return 0`)

// reindex makes the index of a new database, or of one in which it was evicted or deleted.
func (e *Engine) reindex(ctx context.Context) error {
	for cursor := uint64(0); ; {
		names, next, err := e.client.Scan(ctx, cursor, keyPrefix+"*", 1000).Result()
		if err != nil {
			return err
		}
		mark := ""
		if cursor = next; cursor == 0 {
			mark = completeMark
		}
		if err := indexScript.Run(ctx, e.client, append([]string{indexKey}, names...), keyPrefix, mark).Err(); err != nil || cursor == 0 {
			return err
		}
	}
}

// Space implements [engine.Engine].
func (e *Engine) Space(ctx context.Context) (engine.Space, error) {
	info := e.client.InfoMap(ctx, "memory")
	bytes := func(field string) int64 {
		n, _ := strconv.ParseInt(info.Item("Memory", field), 10, 64)
		return n
	}
	space := engine.Space{Used: bytes("used_memory") - bytes("mem_not_counted_for_evict"), Free: -1}
	if limit := bytes("maxmemory"); limit > 0 {
		space.Free = max(0, limit-space.Used)
		space.Full = e.shortage.Full(space.Free)
	}
	return space, info.Err()
}

// Expiry goes by Redis's wall clock, so the script cuts short a lease that a jump back has made longer.
var leaseScript = redis.NewScript(evenIfFull + `
local holder = redis.call('GET', KEYS[1])
if ARGV[3] ~= '0' and (not holder or holder == ARGV[1] or holder == ARGV[2]) then
	redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[3])
	return ARGV[1]
elseif ARGV[3] ~= '0' and redis.call('PTTL', KEYS[1]) > tonumber(ARGV[3]) then
	redis.call('PEXPIRE', KEYS[1], ARGV[3])
end
return holder or ''`)

// Lease implements [engine.Engine].
func (e *Engine) Lease(ctx context.Context, holder, evicted string, ttl time.Duration) (string, error) {
	return leaseScript.Run(ctx, e.client, []string{leaseKey}, holder, evicted, ttl.Milliseconds()).Text()
}

// MaxValue implements [engine.Engine].
func (e *Engine) MaxValue() int { return e.maxValue }

// Now implements [engine.Engine].
func (e *Engine) Now(ctx context.Context) (time.Time, error) { return e.client.Time(ctx).Result() }

func (e *Engine) String() string { return e.name }

// Close ends the connections.
func (e *Engine) Close() error { return e.client.Close() }
