package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "github.com/hotpin/hotpin/messages"
)

// optionChanges returns a note of how a version's options differ from those of the version that it replaces, if they do.
// The note never has the values of init, env or requirements, which may be secrets.
func optionChanges(next *pb.Function) []string {
	if next.Previous == nil {
		return nil
	}
	before, after := next.Previous.Options.ProtoReflect(), next.Options.ProtoReflect()
	var changes []string
	for i, fields := 0, after.Descriptor().Fields(); i < fields.Len(); i++ {
		switch field := fields.Get(i); {
		case before.Has(field) == after.Has(field) && before.Get(field).Equal(after.Get(field)):
		case field.IsMap():
			changes = append(changes, envChanges(next.Previous.Options.GetEnv(), next.Options.GetEnv())...)
		case field.Name() == "init" || field.IsList():
			changes = append(changes, fmt.Sprint(field.Name(), " ", howChanged(before.Has(field), after.Has(field))))
		default:
			changes = append(changes, fmt.Sprintf("%s %s -> %s", field.Name(), optionText(before, field), optionText(after, field)))
		}
	}
	if changes == nil {
		return nil
	}
	return []string{fmt.Sprintf("the options of %s changed: %s", next.Name, strings.Join(changes, ", "))}
}

func envChanges(before, after map[string]string) (changes []string) {
	names := slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		old, had := before[name]
		if value, has := after[name]; had != has || old != value {
			changes = append(changes, "env "+name+" "+howChanged(had, has))
		}
	}
	return changes
}

func howChanged(had, has bool) string {
	switch {
	case !had:
		return "added"
	case !has:
		return "removed"
	}
	return "changed"
}

func optionText(options protoreflect.Message, field protoreflect.FieldDescriptor) string {
	value := options.Get(field)
	switch {
	case !options.Has(field):
		return "default"
	case field.Kind() == protoreflect.MessageKind:
		length, _ := value.Message().Interface().(*durationpb.Duration) // No option is a message of another type.
		return length.AsDuration().String()
	case field.Kind() == protoreflect.Uint64Kind:
		return humanize.IBytes(value.Uint())
	}
	return value.String()
}
