package cli

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/launcher"
	"github.com/hotpin/hotpin/messages/transport"
)

const (
	allowPlainHTTP = "allow-plain-http"
	// orAllowPlainHTTP is the last remedy in each refusal of plain HTTP.
	orAllowPlainHTTP = "or set --" + allowPlainHTTP + " if something else protects that link, such as a TLS proxy or a VPN"
)

// httpSettings say what protects the tokens that go over HTTP beyond loopback.
type httpSettings struct {
	tlsCert, tlsKey string
	allowPlain      bool
}

func (s *httpSettings) declare(flags *pflag.FlagSet) {
	flags.StringVar(&s.tlsCert, "tls-cert", "", "serve HTTPS, with the certificate chain in this PEM `file`")
	flags.StringVar(&s.tlsKey, "tls-key", "", "the PEM `file` of that certificate's key")
	allowPlainFlag(flags, &s.allowPlain)
}

func allowPlainFlag(flags *pflag.FlagSet, allow *bool) {
	flags.BoolVar(allow, allowPlainHTTP, false, "let tokens go over plain HTTP beyond loopback, because something else protects that link")
}

// loadTLS returns nil for plain HTTP.
func (s *httpSettings) loadTLS() (*tls.Config, error) {
	if s.tlsCert == "" && s.tlsKey == "" {
		return nil, nil
	} else if s.tlsCert == "" || s.tlsKey == "" {
		return nil, errors.New("--tls-cert and --tls-key go together; give both, or neither")
	}
	return loadKeyPair("--tls", s.tlsCert, s.tlsKey)
}

// mayServeOn reports whether an HTTP port on host may take tokens.
func (s *httpSettings) mayServeOn(host string) bool {
	return s.tlsCert != "" || s.allowPlain || transport.IsLoopback(host)
}

// listenHTTP binds the address that a flag gave, unless tokens would cross a network to it unprotected.
// The TLS configuration is nil for plain HTTP.
func (s *httpSettings) listenHTTP(address, flag string) (*net.TCPListener, *tls.Config, error) {
	config, err := s.loadTLS()
	if err != nil {
		return nil, nil, err
	}
	listener, err := launcher.Listen(address, flag)
	if err != nil {
		return nil, nil, err
	}
	if !s.mayServeOn(transport.BoundAddress("", listener).Host) {
		_ = listener.Close() // It has accepted nothing.
		return nil, nil, fmt.Errorf("%s (%s) is beyond loopback, where plain HTTP would expose tokens; set --tls-cert and --tls-key, %s", flag, address, orAllowPlainHTTP)
	}
	return listener, config, nil
}

func httpScheme(config *tls.Config) string {
	if config == nil {
		return "http://"
	}
	return "https://"
}

// exposesTokens reports whether a URL is plain HTTP beyond loopback.
func exposesTokens(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Scheme == "http" && !transport.IsLoopback(u.Hostname())
}
