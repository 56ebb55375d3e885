package bolt

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/hotpin/hotpin/storage/engine"
)

// fragmentedFile returns a closed file in which values of all sizes have come and gone, and those that it has now.
func fragmentedFile(t *testing.T) (path string, values engine.Values) {
	path, values = filepath.Join(t.TempDir(), "store.db"), engine.Values{}
	e, err := Open(path)
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // The file is to be the same each time.
	for range 8 {
		writes := engine.Values{}
		for range 20 {
			size := []int{0, 0, 10, 10, 10, 100, 100, 300, 300, 5000}[random.IntN(10)]
			writes[fmt.Sprintf("%0800d", random.IntN(50))] = bytes.Repeat([]byte{'v'}, size) // Long keys make a deep tree.
		}
		require.NoError(t, e.Commit(t.Context(), engine.Change{Writes: writes}))
		for key, value := range writes {
			if values[key] = value; len(value) == 0 {
				delete(values, key)
			}
		}
	}
	require.NoError(t, e.Close())
	return path, values
}

func TestABadPageIsNoticedAndLosesOnlyItsOwnKeys(t *testing.T) {
	path, values := fragmentedFile(t)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	db, err := bbolt.Open(path, 0, nil)
	require.NoError(t, err)
	defer db.Close()
	tx, err := db.Begin(false)
	require.NoError(t, err)
	defer func() { assert.NoError(t, tx.Rollback()) }()
	size, kinds := db.Info().PageSize, map[string]int{}

	for id := 2; id < int(tx.Size())/size; id++ {
		page, err := tx.Page(id)
		require.NoError(t, err)
		kinds[page.Type]++
		damaged := bytes.Clone(content[:tx.Size()])
		clear(damaged[id*size:][:size])
		if page.Type == "free" {
			require.NoError(t, newPages(damaged, size).check(), "page %d is free", id)
			continue
		}
		require.ErrorIs(t, newPages(damaged, size).check(), engine.ErrDamaged, "page %d", id)

		read := 0
		err = newPages(damaged, size).eachValue(func(key, value []byte) {
			read++
			assert.Equal(t, values[string(key)], value)
		})
		if page.Type == "leaf" && err == nil {
			assert.Equal(t, len(values)-page.Count, read, "page %d", id)
		} else if page.Type == "freelist" {
			assert.Equal(t, len(values), read)
		}
		id += page.OverflowCount
	}
	assert.Len(t, kinds, 4)
	assert.Greater(t, kinds["branch"], 2)
}

func TestNoFlippedBitMakesTheCheckPanic(t *testing.T) {
	path, _ := fragmentedFile(t)
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	size, noticed := os.Getpagesize(), 0
	for page := range int(newPages(content, size).meta.Pages) {
		for at := page * size; at < page*size+3*headerSize; at++ {
			content[at] ^= 0x41
			if newPages(content, size).check() != nil {
				noticed++
			}
			content[at] ^= 0x41
		}
	}
	assert.Greater(t, noticed, 1000)
}
