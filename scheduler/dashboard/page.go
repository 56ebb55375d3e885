// Package dashboard is the page that shows a cluster in a browser, and the pass that signs it in.
//
// The page holds no data: it asks the scheduler's HTTP API, with a pass or the token as its bearer.
// There is no cookie, so a page from another origin cannot act as the signed-in user.
package dashboard

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"sync"
)

//go:embed web/index.html web/*.css web/*.js
var web embed.FS

// Page writes the whole dashboard as one document. A browser shows it whatever the status is.
func Page(w http.ResponseWriter, status int) {
	document, policy := assembled()
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", policy)
	header.Set("Cache-Control", "no-store")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	header.Set("Cross-Origin-Resource-Policy", "same-origin")
	header.Set("Referrer-Policy", "no-referrer")
	header.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = io.WriteString(w, document) // A write fails only if the browser has gone.
}

// assembled returns the document, and the policy that lets its own style and script run and nothing else.
// The scripts become one module, so they share their top-level names, and none may use another's as it loads.
var assembled = sync.OnceValues(func() (document, policy string) {
	style, script := join("web/*.css"), join("web/*.js")
	document = strings.NewReplacer(
		"<style></style>", "<style>"+style+"</style>",
		`<script type="module"></script>`, `<script type="module">`+script+"</script>",
	).Replace(join("web/index.html"))
	return document, strings.Join([]string{
		"default-src 'none'",
		"style-src " + hashOf(style),
		"script-src " + hashOf(script),
		"connect-src 'self'",
		"img-src data:", // The page's icon is a data: URL.
		"base-uri 'none'",
		"form-action 'none'",
		"frame-ancestors 'none'",
		// The browser then refuses to parse any string as markup, so users' text can never become markup.
		"require-trusted-types-for 'script'",
		"trusted-types 'none'",
	}, "; ")
})

// join returns the files that match, in the order of their names. Embedded files can always be read.
func join(pattern string) string {
	var joined strings.Builder
	names, _ := fs.Glob(web, pattern)
	for _, name := range names {
		text, _ := web.ReadFile(name)
		joined.Write(text)
	}
	return joined.String()
}

func hashOf(source string) string {
	sum := sha256.Sum256([]byte(source))
	return fmt.Sprintf("'sha256-%s'", base64.StdEncoding.EncodeToString(sum[:]))
}
