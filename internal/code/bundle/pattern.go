package bundle

import (
	"regexp"
	"strings"
)

var (
	// patternToken splits a pattern into "**" as a whole name, runs of stars, character classes, escapes and single characters.
	patternToken = regexp.MustCompile(`(?s)/\*\*+(?:/\*\*+)*(?:/|$)|\*+|\[[!^]?\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*\]|\\.|.`)
	classToken   = regexp.MustCompile(`(?s)\[:[a-z]+:\]|\\.|.`)
	special      = regexp.MustCompile(`[\\*?\[]| $`)
)

// pattern is one line of an ignore file, in the syntax of .gitignore.
type pattern struct {
	negated     bool
	foldersOnly bool
	// folder is the part of the pattern that names folders with no wildcard, such as "/models" of "models/*.bin".
	folder string
	regexp *regexp.Regexp
}

// parsePattern returns false for a blank line, a comment, and a pattern that can match nothing.
func parsePattern(line string) (p pattern, ok bool) {
	text := strings.Trim(line, " \t")
	if strings.HasSuffix(text, `\`) && strings.Contains(line, text+" ") {
		text += " "
	}
	if text == "" || text[0] == '#' {
		return p, false
	}
	text, p.negated = strings.CutPrefix(text, "!")
	text, p.foldersOnly = strings.CutSuffix(text, "/")
	if !strings.Contains(text, "/") {
		text = "**/" + text
	}
	var expression, literal strings.Builder
	wild := false
	for _, token := range patternToken.FindAllString("/"+strings.TrimPrefix(strings.TrimPrefix(text, "./"), "/"), -1) {
		if token[0] == '/' && !wild {
			p.folder = literal.String()
		}
		if wildcard := translateWildcard(token); wildcard != "" {
			expression.WriteString(wildcard)
			wild = true
		} else {
			token = strings.TrimPrefix(token, `\`)
			expression.WriteString(regexp.QuoteMeta(token))
			literal.WriteString(token)
		}
	}
	var err error
	p.regexp, err = regexp.Compile("(?s)^" + expression.String() + "$")
	return p, err == nil
}

// translateWildcard returns a token's regular expression, or "" if the token stands for itself.
func translateWildcard(token string) string {
	switch {
	case strings.HasPrefix(token, "/**") && strings.HasSuffix(token, "/"):
		return "/(?:.*/)?"
	case strings.HasPrefix(token, "/**"):
		return "/.+"
	case token[0] == '*':
		return "[^/]*"
	case token == "?":
		return "[^/]"
	case token[0] == '[' && len(token) > 1:
		members, start := token[1:len(token)-1], "["
		if strings.IndexAny(members, "!^") == 0 {
			members, start = members[1:], "[^/"
		}
		return start + classToken.ReplaceAllStringFunc(members, func(member string) string {
			if member == `\-` || strings.HasPrefix(member, "[:") {
				return member
			}
			return regexp.QuoteMeta(strings.TrimPrefix(member, `\`))
		}) + "]"
	}
	return ""
}

// matches reports whether the pattern matches a path, which begins with a slash and is relative to the ignore file's folder.
func (p pattern) matches(path string, isDir bool) bool {
	return (isDir || !p.foldersOnly) && p.regexp.MatchString(path)
}

// reachesInto reports whether the pattern names a folder on its way to something inside that folder.
func (p pattern) reachesInto(folder string) bool {
	return p.folder != "" && (strings.HasPrefix(p.folder+"/", folder+"/") || strings.HasPrefix(folder, p.folder+"/"))
}

// escape returns the pattern that matches only this path.
func escape(path string) string { return special.ReplaceAllString(path, `\$0`) }
