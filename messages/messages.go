// Package messages is hotpin's protocol: the code generated from proto/, and
// the few rules that every reader and writer of those messages shares.
//
// The error codes stay compatible in every later release, as do the names that package
// client and the packages beneath it show. The rest is for hotpin's own members, and may change.
package messages

import (
	"encoding/json"
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
)

// Protocol is the version of the protocol between members. It rises only with a
// change that older members cannot ignore.
const Protocol = 3

// Short names for the enums' values.
const (
	JSON    = Codec_CODEC_JSON
	Bytes   = Codec_CODEC_BYTES
	Pickle  = Codec_CODEC_PICKLE
	Buffer  = Codec_CODEC_BUFFER
	Keyword = Codec_CODEC_KEYWORD
	Ref     = Codec_CODEC_REFERENCE
	// PackedPickle holds a pickle together with its buffers.
	PackedPickle = Codec_CODEC_PACKED_PICKLE

	AcceptJSON       = Accept_ACCEPT_UNSPECIFIED
	AcceptPickle     = Accept_ACCEPT_PICKLE
	AcceptEither     = Accept_ACCEPT_EITHER
	AcceptLastResort = Accept_ACCEPT_PICKLE_AS_LAST_RESORT

	Monitor   = Tier_TIER_MONITOR
	Scheduler = Tier_TIER_SCHEDULER
	Executor  = Tier_TIER_EXECUTOR
	Storage   = Tier_TIER_STORAGE

	MemberUp       = MemberState_MEMBER_STATE_UP
	MemberDraining = MemberState_MEMBER_STATE_DRAINING
	MemberLeft     = MemberState_MEMBER_STATE_LEFT

	CPU = ThreadKind_THREAD_KIND_CPU
	GPU = ThreadKind_THREAD_KIND_GPU

	ReplicaStarting = ReplicaState_REPLICA_STATE_STARTING
	ReplicaReady    = ReplicaState_REPLICA_STATE_READY
	ReplicaDraining = ReplicaState_REPLICA_STATE_DRAINING

	DurableWaiting = DurableState_DURABLE_STATE_WAITING
	DurableRunning = DurableState_DURABLE_STATE_RUNNING
	DurableEnded   = DurableState_DURABLE_STATE_ENDED

	NoFailover        = Failover_FAILOVER_UNSPECIFIED
	FailoverSafe      = Failover_FAILOVER_SAFE
	FailoverMayRepeat = Failover_FAILOVER_MAY_REPEAT
)

// Tiers lists every tier.
var Tiers = [...]Tier{Monitor, Scheduler, Executor, Storage}

// Word is the tier as people read it, such as "executor".
func (t Tier) Word() string { return word(t, "TIER_") }

// Word is the state as people read it, such as "up".
func (s MemberState) Word() string { return word(s, "MEMBER_STATE_") }

// Word is the kind as people read it, such as "gpu".
func (k ThreadKind) Word() string { return word(k, "THREAD_KIND_") }

// Word is the state as people read it, such as "ready".
func (s ReplicaState) Word() string { return word(s, "REPLICA_STATE_") }

// Word is the state as people read it, such as "waiting".
func (s DurableState) Word() string { return word(s, "DURABLE_STATE_") }

// Word is the code as people read it, such as "queue_full".
func (c ErrorCode) Word() string { return word(c, "ERROR_CODE_") }

func word(value interface{ String() string }, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

// Succeed returns a successful response to request id.
func Succeed(id uint64, values ...*Value) *Message {
	parts := &struct { // This makes one allocation instead of three, on the path of every call.
		message  Message
		body     Message_Response
		response GenericResponse
	}{}
	parts.response.Success, parts.body.Response = true, &parts.response
	parts.message.Id, parts.message.Values, parts.message.Body = id, values, &parts.body
	return &parts.message
}

// NewCall returns a message that holds an empty call, for its sender to fill.
func NewCall(id uint64, args []*Value) (*Message, *Call) {
	parts := &struct { // This makes one allocation, as in Succeed.
		message Message
		body    Message_Call
		call    Call
	}{}
	parts.body.Call = &parts.call
	parts.message.Id, parts.message.Values, parts.message.Body = id, args, &parts.body
	return &parts.message, &parts.call
}

// Answer returns a successful response to request id that carries a detail.
func Answer(id uint64, detail isGenericResponse_Detail, values ...*Value) *Message {
	m := Succeed(id, values...)
	m.GetResponse().Detail = detail
	return m
}

// Respond returns a response to request id that carries err, or a successful one if err is nil.
func Respond(id uint64, err error) *Message {
	if err == nil {
		return Succeed(id)
	}
	return &Message{Id: id, Body: &Message_Response{Response: &GenericResponse{Error: AsError(err)}}}
}

// Err returns the error that a response carries, or nil.
func (m *Message) Err() error {
	if err := m.GetResponse().GetError(); err != nil {
		return err
	}
	return nil
}

// Pack encodes a message as one value, for a member that stores or forwards it unread.
func Pack(m interface{ MarshalVT() ([]byte, error) }) *Value {
	data, _ := m.MarshalVT() // It fails only if its buffer is too small, and it sizes the buffer itself.
	return &Value{Codec: Bytes, Data: data}
}

// Unpack decodes the one value that [Pack] made.
func Unpack(values []*Value, m interface{ UnmarshalVT([]byte) error }) error {
	if len(values) != 1 {
		return Errorf(ErrInvalid, "the message must have one value, and has %d", len(values))
	}
	var err error
	if values[0].Use(func(data []byte) { err = m.UnmarshalVT(data) }); err != nil {
		return Errorf(ErrInvalid, "the message's value does not decode: %v", err)
	}
	return nil
}

// MarshalJSON renders m on one line, with every field present under its name in proto/.
func MarshalJSON(m proto.Message) ([]byte, error) {
	loose, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
	if err != nil {
		return nil, fmt.Errorf("render JSON: %w", err)
	}
	// protojson varies its spacing on purpose; scripts deserve the same bytes each time.
	return json.Marshal(json.RawMessage(loose))
}
