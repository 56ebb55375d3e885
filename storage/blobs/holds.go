package blobs

import (
	"slices"
	"strings"

	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/storage/records"
)

// Hold makes some blobs the ones that a holder uses, in place of any earlier ones. It writes only what
// differs. Its error is [pb.ErrNotFound] if the store lacks one that is new, and the transaction must then fail.
func Hold(t *records.Txn, holder string, blobs []*pb.Blob) error {
	wanted := slices.Compact(slices.Sorted(slices.Values(sumsOf(blobs))))
	held := heldBy(t, holder)
	added, dropped := without(wanted, held), without(held, wanted)
	t.Fetch(prefixed(blobKeys, slices.Concat(added, dropped))...)
	for _, sum := range added {
		record := load(t, blobKeys+sum)
		if record == nil {
			return errMissing(sum)
		}
		keep(t, blobKeys+sum, record, 0)
		t.Put(holdKeys+sum+"/"+holder, records.Raw{})
	}
	for _, sum := range dropped {
		t.Remove(holdKeys + sum + "/" + holder)
		if record := load(t, blobKeys+sum); record != nil {
			keep(t, blobKeys+sum, record, shortGrace)
			schedule(t, sum, record)
		}
	}
	if len(wanted) > 0 {
		t.Put(holderKeys+holder, &pb.HeldBlobs{Sha256: wanted})
	} else if t.Has(holderKeys + holder) {
		t.Remove(holderKeys + holder)
	}
	return nil
}

// heldBy returns the SHA-256 of each blob that a holder uses, in order. If the holder's record is damaged, it reads every hold to find them.
func heldBy(t *records.Txn, holder string) (sums []string) {
	if record := records.Load[pb.HeldBlobs](t, holderKeys+holder); record != nil || !t.Has(holderKeys+holder) {
		return record.GetSha256()
	}
	for key := range t.Under(holdKeys) {
		if sum, name, _ := strings.Cut(strings.TrimPrefix(key, holdKeys), "/"); name == holder {
			sums = append(sums, sum)
		}
	}
	return sums
}

// Release ends a holder's use of its blobs, if it has any.
func Release(t *records.Txn, holder string) {
	_ = Hold(t, holder, nil) // Only a blob that is added can be missing.
}

// HolderKey is the key that [Hold] and [Release] read first, so that it can be fetched along with others.
func HolderKey(holder string) string { return holderKeys + holder }

// without returns the items of a sorted list that another lacks.
func without(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(item string) bool {
		_, found := slices.BinarySearch(others, item)
		return found
	})
}

func errMissing(sum string) error {
	return pb.Errorf(pb.ErrNotFound, "the blob with the SHA-256 %.12s… is missing from storage or damaged; store it again", sum)
}
