package limit

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheManualStatesEachLimit(t *testing.T) {
	page, err := os.ReadFile("../../../docs/limits.md")
	require.NoError(t, err)
	count := humanize.Comma
	size := func(n uint64) string { return strings.Replace(humanize.IBytes(n), ".0", "", 1) }
	for row, stated := range map[string]string{
		"keywords and buffers":    count(Values),
		"in a ZeroMQ message":     count(Values),
		"lists of a protobuf":     count(Elements),
		"Nesting of":              count(MessageDepth) + " deep",
		"without its payload":     size(RequestBytes),
		"a routing key":           count(KeyBytes) + " bytes",
		"DAGs in a deploy":        count(DeployFunctions),
		"constants of a deploy":   size(DeployBytes),
		"constants of a function": size(DefinitionBytes),
		"`env`":                   size(EnvBytes),
		"A secret's value":        size(SecretBytes),
		"Secrets of":              count(Secrets),
		"A function's name":       count(NameBytes) + " bytes",
		"Versions kept":           count(Versions),
		"earlier versions":        size(HistoryBytes),
		"Methods of":              count(Methods),
		"Steps of":                count(Steps),
		"A step's name":           count(StepNameBytes) + " bytes",
		"Inputs of":               count(StepInputs),
		"Files in":                count(BundleFiles),
		"A path":                  count(PathBytes) + " bytes",
		"The files of a bundle":   size(BundleBytes),
		"of a home folder":        size(HomeBundleBytes),
		"unpacked":                size(UnpackedBytes),
		"An HTTP request's body":  size(BufferedBytes),
		"open calls":              size(QueueBytes),
		"Access keys":             count(AccessKeys),
		"access key allows":       count(AllowedFunctions),
		"within calls":            count(CallDepth) + " deep",
		"replica's own":           count(WorkerRequests),
		"its traceback":           size(ExceptionTextBytes),
		"exception's pickle":      size(ExceptionPickleBytes),
		"has not read":            size(UnreadBytes),
		"connection's requests":   count(ClientRequests),
		"HTTP connections":        count(HTTPConnections),
		"request's header":        size(HTTPHeaderBytes),
		"no progress":             fmt.Sprint(HTTPStall.Seconds(), " s"),
	} {
		assert.Regexp(t, row+`[^|]*\| `+stated+` \|`, string(page))
	}
}
