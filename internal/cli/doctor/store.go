package doctor

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
)

// scanTimeout is how long the store is scanned for damage.
const scanTimeout = 5 * time.Second

// storage says whether the store answers, and what is damaged in it.
func storage(ctx context.Context, c *client.Client) []Finding {
	for _, err := range c.Store().Keys(ctx, "a prefix that no key has") { // A listing always reaches storage, whereas a value may be cached.
		if err != nil {
			return []Finding{failed("storage", err, "start a storage member, and the Redis that its --store names")}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	return append([]Finding{found("storage", "it answers")}, records(ctx, c.CheckStore)...)
}

// records scans the store for damage, until it has read every record or ctx ends.
func records(ctx context.Context, check func(ctx context.Context, cursor string) (*pb.StoreChecked, error)) []Finding {
	var damaged []string
	read, whole, err := 0, false, error(nil)
	for cursor := ""; !whole; {
		var part *pb.StoreChecked
		if part, err = check(ctx, cursor); err != nil {
			break
		}
		damaged, read = append(damaged, part.Damaged...), read+int(part.Records)
		cursor, whole = part.Cursor, part.Cursor == ""
	}

	summary := found("records", "%s read, which is all", english.Plural(read, "record", ""))
	if err != nil && ctx.Err() != nil {
		summary = found("records", "%s read before the time was up", english.Plural(read, "record", "")).
			flag(Warn, "run `hotpin backup`, which reads them all and names any that is damaged")
	} else if err != nil {
		summary = failed("records", err, "see the storage member's log")
	}
	findings := []Finding{summary}
	for _, description := range slices.Compact(slices.Sorted(slices.Values(damaged))) {
		findings = append(findings, fromSentence("records", Fail, description))
	}
	return findings
}

// capacity says how much a store holds, and fails unless it can go on taking data.
func capacity(store *pb.StoreSummary) Finding {
	facts := []string{humanize.IBytes(uint64(store.UsedBytes)) + " used"}
	if store.FreeBytes != nil {
		facts = append(facts, humanize.IBytes(uint64(*store.FreeBytes))+" free")
	}
	if store.BlobsUsedBytes > 0 {
		facts = append(facts, humanize.IBytes(uint64(store.BlobsUsedBytes))+" of blobs in "+store.BlobsLocation)
	}
	return found("store", "%s: %s", store.Location, strings.Join(append(facts, store.Problems()...), ", ")).
		flagIf(Fail, store.Damaged > 0, "mend the damaged records, each as its own check says").
		flagIf(Fail, store.LacksReplica, "start a replica of its Redis, or let one catch up").
		flagIf(Fail, store.Full || store.NearlyFull(), "free some space on its disk or raise Redis's maxmemory, or purge jobs and delete stored values")
}

// fromSentence makes a finding from a member's sentence of the form "cause; remedy".
func fromSentence(check string, state State, sentence string) Finding {
	cause, remedy, _ := strings.Cut(sentence, "; ")
	return found(check, "%s", cause).flag(state, "%s", cmp.Or(remedy, "see its log"))
}
