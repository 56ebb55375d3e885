package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	"github.com/hotpin/hotpin/storage/engine"
)

// BenchmarkCommit rewrites keys, each of which is expected to have its last value unless it is large.
func BenchmarkCommit(b *testing.B) {
	for name, s := range map[string]*subject{"bbolt": openBolt(b), "Redis": openRedis(b, testkit.StartRedis(b).URL(), nil)} {
		for _, shape := range []struct{ keys, size int }{{4, 100}, {1000, 100}, {10000, 100}, {1, 1 << 20}, {1, 256 << 20}} {
			b.Run(fmt.Sprintf("%s/%dx%d", name, shape.keys, shape.size), func(b *testing.B) {
				change := engine.Change{Writes: numbered("key/", shape.keys, shape.size)}
				require.NoError(b, s.Commit(b.Context(), change))
				if shape.keys > 1 {
					change.Expected = change.Writes
				}
				for b.Loop() {
					require.NoError(b, s.Commit(b.Context(), change))
				}
			})
		}
		require.NoError(b, s.Close())
	}
}

// numbered returns keys that have values of one size. With a size of zero, a change deletes them.
func numbered(prefix string, keys, size int) engine.Values {
	values := engine.Values{}
	for i := range keys {
		values[fmt.Sprint(prefix, i)] = make([]byte, size)
	}
	return values
}
