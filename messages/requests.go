package messages

import "reflect"

// RequestKind says how the cluster treats one kind of request from a client.
type RequestKind struct {
	// Tier answers the request. A client sends every request to a scheduler, which passes on those of the other tiers.
	Tier Tier
	// FromFunction is true if a running function may make the request. A function may not deploy or manage the cluster.
	FromFunction bool
	// Cached is true if the request has the leader change something, so that a repeat must get the first attempt's response.
	Cached bool
	// HasPayload is true if the request's values are the user's data, which the limit on a request's size leaves out.
	HasPayload bool
	// ListsBlobs is true if the request names any number of blobs. Storage limits that number, and not the request's size.
	ListsBlobs bool
}

var requestKinds = map[reflect.Type]RequestKind{
	reflect.TypeFor[*Message_Call]():     {Tier: Scheduler, FromFunction: true, HasPayload: true},
	reflect.TypeFor[*Message_Lookup]():   {Tier: Scheduler, FromFunction: true},
	reflect.TypeFor[*Message_Hello]():    {Tier: Scheduler},
	reflect.TypeFor[*Message_Hold]():     {Tier: Scheduler},
	reflect.TypeFor[*Message_GetTrace](): {Tier: Scheduler},

	reflect.TypeFor[*Message_Deploy]():         {Tier: Monitor, Cached: true, HasPayload: true},
	reflect.TypeFor[*Message_Rollback]():       {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_Promote]():        {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_DeleteFunction](): {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_Drain]():          {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_ChangeNodes]():    {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_GetStatus]():      {Tier: Monitor},
	reflect.TypeFor[*Message_ListVersions]():   {Tier: Monitor},
	reflect.TypeFor[*Message_Explain]():        {Tier: Monitor},
	reflect.TypeFor[*Message_GetActivity]():    {Tier: Monitor},
	reflect.TypeFor[*Message_GetEvents]():      {Tier: Monitor},
	reflect.TypeFor[*Message_GetLogs]():        {Tier: Monitor},
	reflect.TypeFor[*Message_GetNodes]():       {Tier: Monitor},

	reflect.TypeFor[*Message_SetSecret]():    {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_DeleteSecret](): {Tier: Monitor, Cached: true},
	reflect.TypeFor[*Message_ListSecrets]():  {Tier: Monitor},

	reflect.TypeFor[*Message_Put]():             {Tier: Storage, FromFunction: true, HasPayload: true},
	reflect.TypeFor[*Message_Get]():             {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_Delete]():          {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_ListKeys]():        {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_Submit]():          {Tier: Storage, FromFunction: true, HasPayload: true},
	reflect.TypeFor[*Message_GetResult]():       {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_CancelSubmitted](): {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_ListJobs]():        {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_GetJob]():          {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_CountJobs]():       {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_RetryJobs]():       {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_PurgeJobs]():       {Tier: Storage, FromFunction: true},
	reflect.TypeFor[*Message_FindBlobs]():       {Tier: Storage, ListsBlobs: true},
	reflect.TypeFor[*Message_PutBlobs]():        {Tier: Storage, ListsBlobs: true, HasPayload: true},
	reflect.TypeFor[*Message_GetBlobs]():        {Tier: Storage, ListsBlobs: true},
	reflect.TypeFor[*Message_CreateAccessKey](): {Tier: Storage},
	reflect.TypeFor[*Message_RevokeAccessKey](): {Tier: Storage},
	reflect.TypeFor[*Message_ListAccessKeys]():  {Tier: Storage},
	reflect.TypeFor[*Message_Export]():          {Tier: Storage},
	reflect.TypeFor[*Message_Import]():          {Tier: Storage, HasPayload: true},
	reflect.TypeFor[*Message_CheckStore]():      {Tier: Storage},
}

// KindOf returns the kind of a client's request. For any other message it returns the zero value, which names no tier and allows nothing.
func KindOf(m *Message) RequestKind { return requestKinds[reflect.TypeOf(m.Body)] }
