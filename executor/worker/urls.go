package worker

import "regexp"

// urlSecrets are the parts of a URL that may hold a credential. They are found by pattern, because
// pip quotes URLs that do not parse, such as one with an unescaped slash in its password.
var urlSecrets = []struct {
	pattern *regexp.Regexp
	mask    string
}{
	{regexp.MustCompile(`://([^\s/]*[:@]\S*|[^\s/]*)@`), "://****@"},    // A user and password, or a token in their place.
	{regexp.MustCompile(`(://[^\s/:@\[]+:)\d*[A-Za-z]\S*`), "${1}****"}, // A password that was cut off at a # or a ?.
	{regexp.MustCompile(`(/[^\s?]*\?)[^\s'"]*=[^\s'"]*`), "${1}****"},   // A query, which may be a signature.
}

// maskURLs replaces the credentials of any URLs in a line with asterisks.
func maskURLs(line string) string {
	for _, secret := range urlSecrets {
		line = secret.pattern.ReplaceAllString(line, secret.mask)
	}
	return line
}
