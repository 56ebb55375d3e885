package httpapi

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	pb "github.com/hotpin/hotpin/messages"
)

var update = flag.Bool("update", false, "rewrite the end of openapi.yaml")

// A test in e2e checks that a real cluster's answers fit the document.
func TestOpenAPIHasEveryRouteAndWhomItAdmits(t *testing.T) {
	document, err := openapi3.NewLoader().LoadFromData(openAPI)
	require.NoError(t, err)
	require.NoError(t, document.Validate(t.Context()))

	served, documented := map[string]credential{}, map[string]credential{}
	for _, r := range (&api{}).routes() {
		served[r.method+" "+strings.NewReplacer("{$}", "", "...", "").Replace(r.path)] = r.admits
	}
	schemes := map[string]credential{"token": clusterToken, "callToken": callToken, "accessKey": accessKey, "metricsToken": metricsToken, "pass": dashboardPass}
	for path, item := range document.Paths.Map() {
		for method, operation := range item.Operations() {
			for _, requirement := range *operation.Security {
				if len(requirement) == 0 {
					documented[method+" "+path] = anyone
				}
				for scheme := range requirement {
					documented[method+" "+path] |= schemes[scheme]
				}
			}
		}
	}
	assert.Equal(t, served, documented)
}

func TestOpenAPIHasTheSchemasOfTheMessages(t *testing.T) {
	const marker = "`make generate`.\n"
	written, _, found := strings.Cut(string(openAPI), marker)
	require.True(t, found)
	want := written + marker + schemasOf(&pb.Status{}, &pb.EventList{}, &pb.Nodes{}, &pb.Activity{}, &pb.Explanation{}, &pb.LogPage{},
		&pb.JobPage{}, &pb.JobCounts{}, &pb.JobsChanged{})
	if *update {
		require.NoError(t, os.WriteFile("openapi.yaml", []byte(want), 0o600))
		return
	}
	assert.Equal(t, want, string(openAPI), "run make generate")
}

// schemasOf describes messages as [pb.MarshalJSON] renders them, with those that they refer to.
func schemasOf(roots ...proto.Message) string {
	var codes []string
	for code := pb.ErrInvalid; pb.ErrorCode_name[int32(code)] != ""; code++ {
		if code != pb.ErrNotStarted { // No caller ever sees this code.
			codes = append(codes, code.Word())
		}
	}
	var text strings.Builder
	fmt.Fprintf(&text, "    ErrorCode:\n      type: string\n      enum: [%s]\n", strings.Join(codes, ", "))

	var messages []protoreflect.MessageDescriptor
	refer := func(m protoreflect.MessageDescriptor) {
		if !slices.Contains(messages, m) {
			messages = append(messages, m)
		}
	}
	for _, root := range roots {
		refer(root.ProtoReflect().Descriptor())
	}
	for i := 0; i < len(messages); i++ {
		var required, properties []string
		for n := range messages[i].Fields().Len() {
			field := messages[i].Fields().Get(n)
			if !field.HasPresence() {
				required = append(required, string(field.Name()))
			}
			properties = append(properties, fmt.Sprintf("        %s: %s\n", field.Name(), schemaOfField(field, refer)))
		}
		fmt.Fprintf(&text, "    %s:\n      type: object\n      required: [%s]\n      properties:\n%s", messages[i].Name(), strings.Join(required, ", "), strings.Join(properties, ""))
	}
	return text.String()
}

func schemaOfField(field protoreflect.FieldDescriptor, refer func(protoreflect.MessageDescriptor)) string {
	if field.IsMap() {
		return "{type: object, additionalProperties: " + schemaOfField(field.MapValue(), refer) + "}"
	}
	schema := map[protoreflect.Kind]string{
		protoreflect.BoolKind:   "{type: boolean}",
		protoreflect.StringKind: "{type: string}",
		protoreflect.BytesKind:  "{type: string, format: byte}",
		protoreflect.Int32Kind:  "{type: integer}",
		protoreflect.Uint32Kind: "{type: integer}",
		protoreflect.Uint64Kind: "{type: string, format: uint64}",
		protoreflect.FloatKind:  "{type: number}",
		protoreflect.DoubleKind: "{type: number}",
	}[field.Kind()]
	if m := field.Message(); m != nil && m.Name() == "Timestamp" {
		schema = "{type: string, format: date-time}"
	} else if m != nil && m.Name() == "Duration" {
		schema = `{$ref: "#/components/schemas/Duration"}`
	} else if m != nil {
		refer(m)
		schema = fmt.Sprintf(`{$ref: "#/components/schemas/%s"}`, m.Name())
	}
	if field.IsList() {
		return "{type: array, items: " + schema + "}"
	}
	return schema
}
