package s3

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	defaultEndpoint = "https://s3.amazonaws.com"
	// stallTimeout is how long a connection may move no data, in either direction.
	stallTimeout = 30 * time.Second
	// maxAttempts is low, since the sender of a request that fails sends it again.
	maxAttempts = 3
)

// Open returns the bucket that a URL names: s3://BUCKET/PREFIX, with the optional parameters endpoint, region and credentials. It makes no request.
func Open(location string) (*Bucket, error) {
	parsed, err := url.Parse(location)
	if err != nil || parsed.Host == "" {
		return nil, errors.New("the URL of a blob store must have the form s3://BUCKET/PREFIX")
	} else if parsed.User != nil || strings.Contains(parsed.Host, ":") { // A slash in the secret can make the key look like a host.
		return nil, errors.New("the URL of a blob store must not have a key in it; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
	}
	query := parsed.Query()
	for name := range query {
		if name != "endpoint" && name != "region" && name != "credentials" {
			return nil, fmt.Errorf("the URL of a blob store has no parameter %q; it takes endpoint, region and credentials", name)
		}
	}
	endpoint, err := url.Parse(cmp.Or(query.Get("endpoint"), os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"), defaultEndpoint))
	if err != nil || (endpoint.Scheme != "http" && endpoint.Scheme != "https") || endpoint.User != nil || strings.Trim(endpoint.Path, "/") != "" {
		return nil, errors.New("the endpoint of a blob store must have the form https://HOST[:PORT] or http://HOST[:PORT]")
	}
	b := &Bucket{bucket: parsed.Host, prefix: strings.Trim(parsed.Path, "/")}
	b.name = fmt.Sprintf("s3://%s at %s", strings.TrimSuffix(b.bucket+"/"+b.prefix, "/"), endpoint.Host)
	options := &minio.Options{
		Secure:     endpoint.Scheme == "https",
		Region:     cmp.Or(query.Get("region"), os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION")),
		Transport:  newTransport(),
		MaxRetries: maxAttempts,
	}
	if options.Creds, err = findCredentials(query.Get("credentials")); err == nil {
		b.client, err = minio.New(endpoint.Host, options)
	}
	if err != nil {
		return nil, fmt.Errorf("open the blob store %s: %w", b, err)
	}
	return b, nil
}

// findCredentials asks for a role's keys only if it is told to, since that contacts an address which the user has not given.
func findCredentials(source string) (*credentials.Credentials, error) {
	if source == "role" {
		return credentials.NewIAM(""), nil
	} else if source != "" {
		return nil, fmt.Errorf("the parameter credentials is %q; it must be role, or be left out", source)
	}
	found := credentials.NewChainCredentials([]credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}})
	if keys, err := found.GetWithContext(nil); err != nil || keys.AccessKeyID == "" {
		return nil, errors.New("it has no key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or add ?credentials=role to its URL to use the role of this machine or pod")
	}
	return found, nil
}

func newTransport() *http.Transport {
	dialer := net.Dialer{Timeout: stallTimeout}
	return &http.Transport{
		Proxy: http.ProxyFromEnvironment,
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := dialer.DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return watchedConn{conn}, nil
		},
		MaxIdleConnsPerHost: 64,
		IdleConnTimeout:     stallTimeout / 2,
		DisableCompression:  true,
	}
}

// watchedConn fails once it has stalled. A deadline for a whole request would cut a slow transfer too.
type watchedConn struct{ net.Conn }

func (c watchedConn) Read(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout)) // If this fails, so does the read.
	return c.Conn.Read(data)
}

func (c watchedConn) Write(data []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stallTimeout))
	return c.Conn.Write(data)
}
