package httpapi

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/hotpin/hotpin/internal/base/period"
	pb "github.com/hotpin/hotpin/messages"
)

// parameters maps the name of each query parameter to the field that receives it.
// A field is a *string, a *[]string, a *uint32, a *uint64 or a **durationpb.Duration.
type parameters map[string]any

// readQuery sets the known parameters from the request's query. It refuses unknown ones, so that a misspelt name is not ignored.
func readQuery(r *http.Request, known parameters) error {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return pb.Errorf(pb.ErrInvalid, "the query must look like name=value&other=value: %v", err)
	}
	for name, texts := range query {
		if len(texts) > 1 || !utf8.ValidString(texts[0]) {
			return pb.Errorf(pb.ErrInvalid, "%s must be given once, in UTF-8, and is %q", name, texts)
		}
		switch field := known[name].(type) {
		case *string:
			*field = texts[0]
		case *[]string:
			*field = strings.Split(texts[0], ",")
		case *uint32:
			number, err := strconv.ParseUint(texts[0], 10, 32)
			if *field = uint32(number); err != nil {
				return pb.Errorf(pb.ErrInvalid, "%s must be a whole number below 2^32, and is %q", name, texts[0])
			}
		case *uint64:
			if *field, err = strconv.ParseUint(texts[0], 10, 64); err != nil {
				return pb.Errorf(pb.ErrInvalid, "%s must be a whole number, and is %q", name, texts[0])
			}
		case **durationpb.Duration:
			value, err := period.Parse(texts[0])
			if err != nil {
				return pb.Errorf(pb.ErrInvalid, "%s must be one duration, such as 30s, and is %q", name, texts[0])
			}
			*field = durationpb.New(value)
		default:
			return pb.Errorf(pb.ErrInvalid, "this route has no parameter %q; it takes %s", name, cmp.Or(strings.Join(slices.Sorted(maps.Keys(known)), ", "), "none"))
		}
	}
	return nil
}
