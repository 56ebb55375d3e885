// Package limit holds the fixed bounds on input. A test checks that docs/limits.md states them.
package limit

import "time"

// Limits on one message.
const (
	// Values counts arguments, their keywords and their buffers.
	Values = 100_000
	// Elements counts the items of all the message's lists. Each item may decode to a hundred times its size.
	Elements = 1_000_000
	// MessageDepth keeps the decoder, which recurses, within its stack.
	MessageDepth = 32
	// RequestBytes limits a request other than a deploy, without its values.
	RequestBytes = 64 << 10
	KeyBytes     = 1024
)

// Limits on a deploy. All of it but its bundles travels on the connections that carry heartbeats.
const (
	DeployFunctions = 10_000
	DeployBytes     = 16 << 20
	DefinitionBytes = 4 << 20
	// EnvBytes is less than Linux allows for one variable.
	EnvBytes      = 120 << 10
	NameBytes     = 128
	Methods       = 255
	Steps         = 1000
	StepNameBytes = 256
	StepInputs    = 100_000
	BundleFiles   = 50_000
	PathBytes     = 1024
	BundleBytes   = 1 << 40
	// HomeBundleBytes limits the bundle of a home folder that has no .hotpinignore, which is usually a mistake.
	HomeBundleBytes = 256 << 20
	// UnpackedBytes limits the files of a bundle that is sent as a ZIP archive.
	UnpackedBytes = 4 << 30
)

// Limits on what is kept of a function for rollbacks.
const (
	// Versions counts the present version too.
	Versions = 10
	// HistoryBytes limits the definitions of the earlier versions. The latest of them is kept whatever its size.
	HistoryBytes = 1 << 20
)

// Limits on secrets, which also travel on the connections that carry heartbeats.
const (
	Secrets     = 1000
	SecretBytes = 32 << 10
)

// Limits on payloads, which --max-payload changes.
const (
	// PayloadBytes is the most that --max-payload may be. It is a scheduler's default, since a large value only passes through as a handle.
	PayloadBytes = 1 << 40
	// BufferedBytes is the default for data that must be held whole where no handle can stand
	// for it: an HTTP body, the values within a message, and the items of a generator that is not streamed.
	BufferedBytes = 256 << 20
)

// QueueBytes limits the data that the arguments of one function's open calls hold at a sender, once any call has to wait. A handle holds none.
const QueueBytes = 4 << 30

// Limits on access keys. Every scheduler holds them all, and reads them in one message.
const (
	AccessKeys       = 5000
	AllowedFunctions = 100
)

// Limits on a worker.
const (
	CallDepth            = 100
	WorkerRequests       = 20_000
	ExceptionTextBytes   = 64 << 10
	ExceptionPickleBytes = 1 << 20
)

// Limits on a connection.
const (
	// UnreadBytes is how much is buffered for a client or a worker that is not reading, before its requests are held up.
	UnreadBytes     = 16 << 20
	ClientRequests  = 50_000
	HTTPConnections = 20_000
	HTTPHeaderBytes = 64 << 10
	// HTTPStall is how long a body may make no progress, in either direction.
	HTTPStall = time.Minute
)
