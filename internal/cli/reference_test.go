package cli

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/application"
	"github.com/hotpin/hotpin/internal/cli/config/setting"
)

var update = flag.Bool("update", false, "rewrite docs/reference.md")

func TestTheReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference.md"
	r := &reference{}
	r.write()
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(r.String()), 0o600))
	}
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Equal(t, r.String(), string(text), "docs/reference.md is stale; run `go generate ./internal/cli`")
}

// reference is the text of docs/reference.md.
type reference struct{ strings.Builder }

func (r *reference) write() {
	r.WriteString(`# Reference

<!-- Generated from the code by "go generate ./internal/cli". -->

[Settings](#settings), [function options](#function-options) and [commands](#commands).

## Settings

These belong to ` + "`up`" + ` and the members. [Running a cluster](cluster.md#settings) says which of the three spellings wins.

`)
	r.settings()
	r.WriteString("\n## Function options\n\nEach is a flag of `deploy`, a key of a function in [`hotpin.yaml`](functions.md#applications), and a Python keyword.\n[Limits](limits.md) has their bounds.\n\n")
	r.heading("Flag", "Key and keyword", "Default", "Meaning")
	options := application.NewOptions(".").Flags
	options.VisitAll(func(f *pflag.Flag) { r.row(f, spelled(f), code(setting.Key(f))) })

	root := newRoot()
	r.WriteString("\n## Commands\n\n")
	r.heading("To", "Use")
	for _, group := range root.Groups() {
		var links []string
		for _, cmd := range root.Commands() {
			if cmd.GroupID == group.ID {
				links = append(links, fmt.Sprintf("[%s](#hotpin-%[1]s)", cmd.Name()))
			}
		}
		fmt.Fprintf(r, "| %s | %s |\n", group.ID, strings.Join(links, ", "))
	}
	walk(root, func(cmd *cobra.Command) {
		switch name := cmd.CommandPath(); {
		case cmd == root:
		case slices.Contains([]string{"hotpin up", "hotpin monitor", "hotpin scheduler", "hotpin executor", "hotpin storage"}, name):
			r.command(cmd, config.AllFlags(), "It takes the [settings](#settings) that name it.")
		case name == "hotpin deploy":
			r.command(cmd, options, "It also takes the [function options](#function-options).")
		default:
			r.command(cmd, setting.NewSet(), "")
		}
	})
}

// settings writes a row for each setting, and one more wherever a command has its own default or meaning.
func (r *reference) settings() {
	type variant struct {
		*pflag.Flag
		commands []string
	}
	var variants []*variant
	add := func(command string, flags *pflag.FlagSet) {
		flags.VisitAll(func(f *pflag.Flag) {
			i := slices.IndexFunc(variants, func(v *variant) bool { return v.Name == f.Name && v.Usage == f.Usage && v.DefValue == f.DefValue })
			if i < 0 {
				i, variants = len(variants), append(variants, &variant{Flag: f})
			}
			variants[i].commands = append(variants[i].commands, command)
		})
	}
	add("up", config.NewUp().Flags)
	for _, tier := range config.Tiers {
		add(tier.Word(), config.NewMember(tier).Flags)
	}
	slices.SortStableFunc(variants, func(a, b *variant) int { return strings.Compare(a.Name, b.Name) })
	r.heading("Flag", "Variable", "Key", "Read by", "Default", "Meaning")
	for _, v := range variants {
		key := code(setting.Key(v.Flag))
		if v.Name == config.FileFlag {
			key = ""
		}
		r.row(v.Flag, spelled(v.Flag), code(setting.Variable(v.Flag)), key, strings.Join(v.commands, ", "))
	}
}

// command writes a command's section. It leaves out the flags in above, which an earlier table has.
func (r *reference) command(cmd *cobra.Command, above *pflag.FlagSet, pointer string) {
	about := strings.TrimSpace(strings.TrimSuffix(cmd.Long, settingsHelp))
	if about == "" {
		about = cmd.Short + "."
	}
	fmt.Fprintf(r, "\n### %s\n\n`%s`\n\n%s\n\n```sh\n%s\n```\n", cmd.CommandPath(), cmd.UseLine(), prose(strings.TrimSpace(about+"\n\n"+pointer)),
		strings.TrimSpace(strings.ReplaceAll(cmd.Example, "\n  ", "\n")))
	headed := false
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Hidden || above.Lookup(f.Name) != nil {
			return
		}
		if !headed {
			r.WriteString("\n")
			r.heading("Flag", "Default", "Meaning")
			headed = true
		}
		r.row(f, spelled(f))
	})
}

func (r *reference) heading(columns ...string) {
	fmt.Fprintf(r, "| %s |\n|%s\n", strings.Join(columns, " | "), strings.Repeat(" --- |", len(columns)))
}

var (
	statedDefault = regexp.MustCompile(` \(default (.*)\)$`)
	// literal finds what Markdown would take for mathematics or a mention, and code that is marked already.
	literal = regexp.MustCompile("`[^`]*`" + `|\$\w+|@[\w.-]*[\w-]|--[a-z][a-z-]*`)
)

// row writes the cells in first, and then a flag's default and its meaning.
func (r *reference) row(f *pflag.Flag, first ...string) {
	_, meaning := pflag.UnquoteUsage(f)
	defaultValue := strings.Trim(f.DefValue, "[]")
	if stated := statedDefault.FindStringSubmatch(meaning); stated != nil {
		defaultValue, meaning = stated[1], strings.TrimSuffix(meaning, stated[0])
	}
	fmt.Fprintf(r, "| %s | %s | %s |\n", strings.Join(first, " | "), prose(defaultValue), prose(meaning))
}

func spelled(f *pflag.Flag) string {
	value, _ := pflag.UnquoteUsage(f)
	name := code(strings.TrimSpace("--" + f.Name + " " + value))
	if f.Shorthand != "" {
		return code("-"+f.Shorthand) + ", " + name
	}
	return name
}

func code(text string) string { return "`" + strings.Trim(text, "`") + "`" }

func prose(text string) string { return literal.ReplaceAllStringFunc(text, code) }
