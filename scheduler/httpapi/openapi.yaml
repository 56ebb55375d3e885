openapi: 3.0.3
info:
  title: hotpin
  version: "1"
  description: The HTTP routes of a hotpin scheduler. Later releases may add routes, parameters and members of objects.
  license: {name: Apache-2.0}
servers:
  - url: /
paths:
  /v1/call/{name}:
    post:
      operationId: call
      summary: Call a function or a DAG
      security: [token: [], callToken: [], accessKey: [], pass: []]
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/traceparent"
        - {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: "How long the call may take, in the queue too."}
        - {name: key, in: query, schema: {type: string}, description: Calls with one routing key go to one replica unless it is overloaded.}
        - {name: store_as, in: query, schema: {type: string}, description: A key of the store that also gets the result. It needs the cluster's token.}
        - {name: end, in: query, schema: {type: string}, description: "The data of a stream's end event, which otherwise has none."}
      requestBody: {$ref: "#/components/requestBodies/value"}
      responses:
        "200":
          description: >-
            The result. A generator's items are server-sent events: JSON, or base64 in an event named `bytes`.
            The last event is named `end` or, for a failure after the first item, `error`, with a Problem.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Any"}}
            application/octet-stream: {schema: {type: string, format: binary}}
            text/event-stream: {}
        default: {$ref: "#/components/responses/problem"}

  /v1/call/{name}/{method}:
    post:
      operationId: callMethod
      summary: Call a method of a class
      security: [token: [], callToken: [], accessKey: [], pass: []]
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/method"
        - $ref: "#/components/parameters/traceparent"
        - {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: "How long the call may take, in the queue too."}
        - {name: key, in: query, schema: {type: string}, description: Calls with one routing key go to one replica unless it is overloaded.}
        - {name: store_as, in: query, schema: {type: string}, description: A key of the store that also gets the result. It needs the cluster's token.}
        - {name: end, in: query, schema: {type: string}, description: "The data of a stream's end event, which otherwise has none."}
      requestBody: {$ref: "#/components/requestBodies/value"}
      responses:
        "200":
          description: >-
            The result. A generator's items are server-sent events: JSON, or base64 in an event named `bytes`.
            The last event is named `end` or, for a failure after the first item, `error`, with a Problem.
          content:
            application/json: {schema: {$ref: "#/components/schemas/Any"}}
            application/octet-stream: {schema: {type: string, format: binary}}
            text/event-stream: {}
        default: {$ref: "#/components/responses/problem"}

  /v1/submit/{name}:
    post:
      operationId: submit
      summary: Store a job, which runs whether or not anybody waits
      security: [token: [], callToken: [], accessKey: []]
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/traceparent"
        - {name: Idempotency-Key, in: header, schema: {type: string}, description: "Submits of a function with one key are one job, until result_ttl or else 24h after it ends."}
        - {name: delay, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: How long it waits before it may run.}
        - {name: result_ttl, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: "How long it is kept once it has ended; 24h, or 7d if it failed."}
        - {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: How long each attempt may run.}
        - {name: routing_key, in: query, schema: {type: string}, description: As a call's key.}
        - {name: store_as, in: query, schema: {type: string}, description: A key of the store that also gets the result. It needs the cluster's token.}
      requestBody: {$ref: "#/components/requestBodies/value"}
      responses:
        "202": {$ref: "#/components/responses/durableCall"}
        default: {$ref: "#/components/responses/problem"}

  /v1/submit/{name}/{method}:
    post:
      operationId: submitMethod
      summary: Store a job that calls a method of a class
      security: [token: [], callToken: [], accessKey: []]
      parameters:
        - $ref: "#/components/parameters/name"
        - $ref: "#/components/parameters/method"
        - $ref: "#/components/parameters/traceparent"
        - {name: Idempotency-Key, in: header, schema: {type: string}, description: "Submits of a method with one key are one job, until result_ttl or else 24h after it ends."}
        - {name: delay, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: How long it waits before it may run.}
        - {name: result_ttl, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: "How long it is kept once it has ended; 24h, or 7d if it failed."}
        - {name: timeout, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: How long each attempt may run.}
        - {name: routing_key, in: query, schema: {type: string}, description: As a call's key.}
        - {name: store_as, in: query, schema: {type: string}, description: A key of the store that also gets the result. It needs the cluster's token.}
      requestBody: {$ref: "#/components/requestBodies/value"}
      responses:
        "202": {$ref: "#/components/responses/durableCall"}
        default: {$ref: "#/components/responses/problem"}

  /v1/result/{id}:
    get:
      operationId: getResult
      summary: Get a job's result
      description: "The header `Hotpin-State: ended` tells the job's own error from a failure to look it up."
      security: [token: [], callToken: [], accessKey: []]
      parameters:
        - $ref: "#/components/parameters/id"
        - {name: wait, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: How long to wait for it to end; at most 1m.}
      responses:
        "200": {$ref: "#/components/responses/value"}
        "202": {$ref: "#/components/responses/durableCall"}
        default: {$ref: "#/components/responses/problem"}

  /v1/cancel/{id}:
    post:
      operationId: cancel
      summary: Cancel a job, and get the state that it was in
      security: [token: [], callToken: [], accessKey: []]
      parameters: [$ref: "#/components/parameters/id"]
      responses:
        "200": {$ref: "#/components/responses/durableCall"}
        default: {$ref: "#/components/responses/problem"}

  /v1/jobs:
    get:
      operationId: listJobs
      summary: List jobs, newest first, a page at a time
      security: [token: [], pass: []]
      parameters:
        - {name: function, in: query, schema: {type: string}, description: Only that function's. It may have been deleted.}
        - {name: state, in: query, schema: {type: string, enum: [waiting, running, succeeded, failed, cancelled]}, description: Only those in that state.}
        - {name: since, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: "Only those that were submitted, were retried or ended within this time."}
        - {name: cursor, in: query, schema: {type: string}, description: That of the previous page of the same listing.}
        - {name: limit, in: query, schema: {type: integer, minimum: 0}, description: "The most jobs on the page; 100, and never over 1,000."}
      responses:
        "200":
          description: Only the last page has an empty cursor. An earlier one may be short, or have no jobs.
          content: {application/json: {schema: {$ref: "#/components/schemas/JobPage"}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/jobs/counts:
    get:
      operationId: countJobs
      summary: Count each function's jobs by state
      security: [token: [], pass: []]
      parameters:
        - {name: function, in: query, schema: {type: string}, description: Only that function's.}
      responses:
        "200": {description: "The functions that have jobs, in order of name.", content: {application/json: {schema: {$ref: "#/components/schemas/JobCounts"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/jobs/{id}:
    get:
      operationId: getJob
      summary: Get a job with its arguments and its traceback
      security: [token: [], pass: []]
      parameters: [$ref: "#/components/parameters/id"]
      responses:
        "200": {description: The job., content: {application/json: {schema: {$ref: "#/components/schemas/JobDetail"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/jobs/retry:
    post:
      operationId: retryJobs
      summary: Run a function's failed jobs again, or chosen jobs, under the same ids
      security: [token: [], pass: []]
      parameters:
        - {name: function, in: query, schema: {type: string}, description: Retry that function's failed jobs. Give this or ids.}
        - {name: cursor, in: query, schema: {type: string}, description: That of the previous answer for that function.}
        - name: ids
          in: query
          explode: false
          schema: {type: array, maxItems: 256, items: {type: string}}
          description: Retry these failed or cancelled jobs, all or none.
      responses:
        "200":
          description: How many will run again. A cursor means that it stopped after 5 s; send that back to retry the rest.
          content: {application/json: {schema: {$ref: "#/components/schemas/JobsChanged"}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/jobs/purge:
    post:
      operationId: purgeJobs
      summary: Cancel all of a function's waiting jobs
      security: [token: []]
      parameters:
        - {name: function, in: query, required: true, schema: {type: string}, description: A function or a DAG.}
      responses:
        "200": {description: "How many were cancelled, and how many were running.", content: {application/json: {schema: {$ref: "#/components/schemas/JobsChanged"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/kv/{key}:
    parameters:
      - {name: key, in: path, required: true, schema: {type: string}, description: It may hold slashes.}
    get:
      operationId: getValue
      summary: Read a stored value
      security: [token: []]
      responses:
        "200": {$ref: "#/components/responses/value"}
        default: {$ref: "#/components/responses/problem"}
    put:
      operationId: putValue
      summary: Store a value
      security: [token: []]
      parameters:
        - {name: ttl, in: query, schema: {$ref: "#/components/schemas/Duration"}, description: Forget it after this long.}
      requestBody: {$ref: "#/components/requestBodies/value"}
      responses:
        "204": {description: It is on disk.}
        default: {$ref: "#/components/responses/problem"}
    delete:
      operationId: deleteValue
      summary: Remove a key, if it is there
      security: [token: []]
      responses:
        "204": {description: It is gone.}
        default: {$ref: "#/components/responses/problem"}

  /v1/status:
    get:
      operationId: getStatus
      summary: See what runs where
      security: [token: [], pass: []]
      responses:
        "200": {description: Members and functions., content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/events:
    get:
      operationId: getEvents
      summary: See the monitor's recent decisions
      security: [token: [], pass: []]
      parameters:
        - {name: function, in: query, schema: {type: string}, description: Only that function's.}
        - {name: limit, in: query, schema: {type: integer, minimum: 0}, description: Only this many of the latest.}
      responses:
        "200": {description: Oldest first., content: {application/json: {schema: {$ref: "#/components/schemas/EventList"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/nodes:
    get:
      operationId: getNodes
      summary: See the pools and their machines
      security: [token: [], pass: []]
      responses:
        "200": {description: Both are empty with no pools., content: {application/json: {schema: {$ref: "#/components/schemas/Nodes"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/activity/{name}:
    get:
      operationId: getActivity
      summary: See a function's rate, latency, queue, replicas and errors
      security: [token: [], pass: []]
      parameters: [$ref: "#/components/parameters/name"]
      responses:
        "200": {description: The last ten minutes., content: {application/json: {schema: {$ref: "#/components/schemas/Activity"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/explain/{name}:
    get:
      operationId: explain
      summary: See why a function has the replicas that it has
      security: [token: [], pass: []]
      parameters: [$ref: "#/components/parameters/name"]
      responses:
        "200": {description: Its text is for people., content: {application/json: {schema: {$ref: "#/components/schemas/Explanation"}}}}
        default: {$ref: "#/components/responses/problem"}

  /v1/logs/{name}:
    get:
      operationId: getLogs
      summary: See what a function has printed
      security: [token: [], pass: []]
      parameters:
        - $ref: "#/components/parameters/name"
        - {name: after, in: query, schema: {type: integer, minimum: 0}, description: "The cursor of an earlier page, to get only what followed it."}
      responses:
        "200": {description: Oldest first., content: {application/json: {schema: {$ref: "#/components/schemas/LogPage"}}}}
        default: {$ref: "#/components/responses/problem"}

  /:
    get:
      operationId: getDashboard
      summary: Get the dashboard, which holds no data
      security: [{}]
      responses:
        "200": {description: The page., content: {text/html: {}}}
        "401": {description: "The same page, which then signs in.", content: {text/html: {}}}

  /metrics:
    get:
      operationId: getMetrics
      summary: Scrape every member
      security: [token: [], metricsToken: []]
      responses:
        "200": {description: In Prometheus's format., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/problem"}

  /openapi.yaml:
    get:
      operationId: getOpenAPI
      summary: Get this document
      security: [token: [], callToken: [], accessKey: [], pass: []]
      responses:
        "200": {description: This document., content: {application/yaml: {}}}
        default: {$ref: "#/components/responses/problem"}

  /healthz:
    get:
      operationId: getHealth
      summary: Ask whether the scheduler is alive
      security: [{}]
      responses:
        "200": {description: It is., content: {text/plain: {}}}

  /readyz:
    get:
      operationId: getReadiness
      summary: Ask whether it has its routes and is not stopping
      security: [{}]
      responses:
        "200": {description: It takes calls., content: {text/plain: {}}}
        "503": {$ref: "#/components/responses/problem"}

components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The cluster's token.}
    callToken: {type: http, scheme: bearer, description: "The call-only token. Of an exception, it is shown only the type."}
    accessKey: {type: http, scheme: bearer, description: "What `hotpin keys create` prints. It is like the call-only token, but only for its own functions and jobs."}
    metricsToken: {type: http, scheme: bearer, description: The token for Prometheus.}
    pass: {type: http, scheme: bearer, description: "What `hotpin dashboard` gives a browser. It expires."}

  parameters:
    name: {name: name, in: path, required: true, schema: {type: string}, description: A function or a DAG.}
    method: {name: method, in: path, required: true, schema: {type: string}, description: A method that the function's class has marked.}
    id: {name: id, in: path, required: true, schema: {type: string}, description: As a submit returned it.}
    traceparent: {name: traceparent, in: header, schema: {type: string}, description: The W3C trace context that the call's spans continue.}

  requestBodies:
    value:
      description: JSON is one value, and any other content type is bytes. A call with no body has no argument.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Any"}}
        "*/*": {schema: {type: string, format: binary}}

  responses:
    value:
      description: JSON, or bytes as they are.
      content:
        application/json: {schema: {$ref: "#/components/schemas/Any"}}
        application/octet-stream: {schema: {type: string, format: binary}}
    durableCall:
      description: A job.
      headers:
        Hotpin-State: {required: true, schema: {type: string}, description: The same as `state`.}
      content:
        application/json:
          schema:
            type: object
            required: [id, function, state]
            properties:
              id: {type: string}
              function: {type: string}
              state: {type: string, enum: [waiting, running, ended]}
    problem:
      description: >-
        400 malformed or does not fit the signature, 401 no token, 403 a credential that does not allow this, 404 unknown name, 406 the value is a pickle,
        409 conflict, 410 cancelled or lost, 413 too large, 422 rejected by the function, 429 queue full, 500 raised, 502 crashed, 503 no capacity, failed
        to load or unavailable, 504 timed out.
      content:
        application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}

  schemas:
    Any: {nullable: true, description: Any JSON value.}
    Duration: {type: string, example: 30s}
    Problem:
      type: object
      description: An RFC 9457 document.
      required: [title, status, detail, code]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: "The cause and, where there is one, the remedy."}
        code: {$ref: "#/components/schemas/ErrorCode"}
        step: {type: string, description: The step of a DAG that failed.}
        exception:
          type: object
          properties: {type: {type: string}, message: {type: string}, traceback: {type: string}}
    JobDetail:
      allOf:
        - $ref: "#/components/schemas/Job"
        - type: object
          required: [arguments]
          properties:
            arguments: {type: array, items: {$ref: "#/components/schemas/JobArgument"}, description: It is empty unless arguments_kept is true.}
    JobArgument:
      type: object
      required: [keyword, codec, size, text]
      properties:
        keyword: {type: string, description: It is empty for an argument that is passed by position.}
        codec: {type: string, enum: [json, bytes, pickle, reference]}
        size: {type: integer, description: In bytes.}
        text: {type: string, description: "For people: the first 4 KiB of JSON, or a description of anything else."}
        value: {$ref: "#/components/schemas/Any"} # It is there for JSON of under 1 MiB.

    # The rest is made from proto/, which describes each field, by `make generate`.
    ErrorCode:
      type: string
      enum: [invalid, unauthorized, not_found, too_large, queue_full, raised, crashed, no_capacity, timed_out, load_failed, unavailable, cancelled, conflict, lost, rejected]
    Status:
      type: object
      required: [members, functions]
      properties:
        members: {type: array, items: {$ref: "#/components/schemas/MemberSummary"}}
        functions: {type: array, items: {$ref: "#/components/schemas/FunctionSummary"}}
    EventList:
      type: object
      required: [events]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
    Nodes:
      type: object
      required: [pools, nodes]
      properties:
        pools: {type: array, items: {$ref: "#/components/schemas/PoolSummary"}}
        nodes: {type: array, items: {$ref: "#/components/schemas/NodeRecord"}}
    Activity:
      type: object
      required: [function, samples, failures]
      properties:
        function: {type: string}
        samples: {type: array, items: {$ref: "#/components/schemas/Sample"}}
        failures: {type: array, items: {$ref: "#/components/schemas/Failure"}}
        dag: {$ref: "#/components/schemas/Dag"}
    Explanation:
      type: object
      required: [function, policy, measured, replicas, wanted, reason, limit, next, steps]
      properties:
        function: {type: string}
        policy: {type: string}
        measured: {type: array, items: {type: string}}
        replicas: {type: integer}
        wanted: {type: integer}
        reason: {type: string}
        limit: {type: string}
        next: {type: string}
        steps: {type: array, items: {$ref: "#/components/schemas/Explanation"}}
    LogPage:
      type: object
      required: [lines, cursor, last_version]
      properties:
        lines: {type: array, items: {$ref: "#/components/schemas/LogLine"}}
        cursor: {type: string, format: uint64}
        last_version: {type: integer}
    JobPage:
      type: object
      required: [jobs, cursor]
      properties:
        jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        cursor: {type: string}
    JobCounts:
      type: object
      required: [functions]
      properties:
        functions: {type: array, items: {$ref: "#/components/schemas/JobCount"}}
    JobsChanged:
      type: object
      required: [changed, skipped, running, cursor]
      properties:
        changed: {type: integer}
        skipped: {type: integer}
        running: {type: integer}
        cursor: {type: string}
    MemberSummary:
      type: object
      required: [name, tier, state, pid, leader, address, http, threads, warnings, cached_bytes, file_cache_bytes]
      properties:
        name: {type: string}
        tier: {type: string}
        state: {type: string}
        pid: {type: integer}
        leader: {type: boolean}
        address: {type: string}
        http: {type: string}
        threads: {type: array, items: {$ref: "#/components/schemas/ThreadSummary"}}
        warnings: {type: array, items: {type: string}}
        cached_bytes: {type: number}
        resources: {$ref: "#/components/schemas/Resources"}
        store: {$ref: "#/components/schemas/StoreSummary"}
        file_cache_bytes: {type: number}
    FunctionSummary:
      type: object
      required: [name, version, state, error, queued, running, replicas, steps, unmet, limit, oldest_job_seconds, split]
      properties:
        name: {type: string}
        version: {type: integer}
        state: {type: string}
        error: {type: string}
        queued: {type: integer}
        running: {type: integer}
        replicas: {type: array, items: {$ref: "#/components/schemas/ReplicaSummary"}}
        steps: {type: array, items: {type: string}}
        unmet: {type: integer}
        limit: {type: string}
        recent: {$ref: "#/components/schemas/Sample"}
        oldest_job_seconds: {type: number}
        split: {type: array, items: {$ref: "#/components/schemas/VersionSummary"}}
    Event:
      type: object
      required: [kind, function, member, reason, acked_by]
      properties:
        time: {type: string, format: date-time}
        kind: {type: string}
        function: {type: string}
        member: {type: string}
        reason: {type: string}
        acked_by: {type: array, items: {type: string}}
    PoolSummary:
      type: object
      required: [name, provider, state, nodes, pending, min_nodes, max_nodes, spend, max_spend, requests, reason]
      properties:
        name: {type: string}
        provider: {type: string}
        state: {type: string}
        nodes: {type: integer}
        pending: {type: integer}
        min_nodes: {type: integer}
        max_nodes: {type: integer}
        spend: {type: number}
        max_spend: {type: number}
        requests: {type: integer}
        reason: {type: string}
    NodeRecord:
      type: object
      required: [name, pool, size, state, reason, price, weight, protected, lost, gone, listed]
      properties:
        name: {type: string}
        pool: {type: string}
        size: {type: string}
        state: {type: string}
        reason: {type: string}
        since: {type: string, format: date-time}
        requested: {type: string, format: date-time}
        removed: {type: string, format: date-time}
        price: {type: number}
        weight: {type: number}
        protected: {type: boolean}
        lost: {type: boolean}
        gone: {type: boolean}
        listed: {type: boolean}
    Sample:
      type: object
      required: [calls_per_second, errors_per_second, p50_seconds, p99_seconds, queued, running, replicas, oldest_job_seconds]
      properties:
        time: {type: string, format: date-time}
        calls_per_second: {type: number}
        errors_per_second: {type: number}
        p50_seconds: {type: number}
        p99_seconds: {type: number}
        queued: {type: integer}
        running: {type: integer}
        replicas: {type: integer}
        oldest_job_seconds: {type: number}
    Failure:
      type: object
      required: [code, message]
      properties:
        time: {type: string, format: date-time}
        code: {type: string}
        message: {type: string}
    Dag:
      type: object
      required: [steps, result, colocate, store_as, arguments]
      properties:
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
        result: {type: string}
        colocate: {type: array, items: {type: string}}
        store_as: {type: string}
        arguments: {type: integer}
    LogLine:
      type: object
      required: [node, thread, version, text]
      properties:
        time: {type: string, format: date-time}
        node: {type: string}
        thread: {type: integer}
        version: {type: integer}
        text: {type: string}
    Job:
      type: object
      required: [id, function, state, attempts, error, code, scheduler, arguments_kept, traceback]
      properties:
        id: {type: string}
        function: {type: string}
        state: {type: string}
        attempts: {type: integer}
        error: {type: string}
        code: {type: string}
        submitted: {type: string, format: date-time}
        due: {type: string, format: date-time}
        ended: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        scheduler: {type: string}
        arguments_kept: {type: boolean}
        traceback: {type: string}
        arguments_cut: {type: boolean}
        method: {type: string}
    JobCount:
      type: object
      required: [function, waiting, running, succeeded, failed, cancelled]
      properties:
        function: {type: string}
        waiting: {type: integer}
        running: {type: integer}
        succeeded: {type: integer}
        failed: {type: integer}
        cancelled: {type: integer}
    ThreadSummary:
      type: object
      required: [id, kind, utilization]
      properties:
        id: {type: integer}
        kind: {type: string}
        utilization: {type: number}
    Resources:
      type: object
      required: [cpus, dedicable_cpus, memory_bytes, cpus_from, memory_from, isolation, isolation_reason, shared_cpus, gpus, forecasts]
      properties:
        cpus: {type: integer}
        dedicable_cpus: {type: integer}
        memory_bytes: {type: number}
        cpus_from: {type: string}
        memory_from: {type: string}
        isolation: {type: string}
        isolation_reason: {type: string}
        shared_cpus: {type: array, items: {type: integer}}
        gpus: {type: array, items: {$ref: "#/components/schemas/Gpu"}}
        window: {$ref: "#/components/schemas/Window"}
        forecasts: {type: array, items: {$ref: "#/components/schemas/Forecast"}}
        placement: {$ref: "#/components/schemas/PlacementQueue"}
    StoreSummary:
      type: object
      required: [location, used_bytes, full, damaged, lacks_replica, blobs_location, blobs_used_bytes]
      properties:
        location: {type: string}
        used_bytes: {type: number}
        free_bytes: {type: number}
        full: {type: boolean}
        damaged: {type: integer}
        lacks_replica: {type: boolean}
        blobs_location: {type: string}
        blobs_used_bytes: {type: number}
    ReplicaSummary:
      type: object
      required: [node, thread, state, pid, version, cpus, gpus, gpu_share, memory_bytes]
      properties:
        node: {type: string}
        thread: {type: integer}
        state: {type: string}
        pid: {type: integer}
        version: {type: integer}
        cpus: {type: array, items: {type: integer}}
        gpus: {type: array, items: {type: string}}
        gpu_share: {type: number}
        memory_bytes: {type: number}
    VersionSummary:
      type: object
      required: [version, share, replicas, calls, errors, p50_seconds, p99_seconds]
      properties:
        version: {type: integer}
        share: {type: number}
        replicas: {type: integer}
        calls: {type: number}
        errors: {type: number}
        p50_seconds: {type: number}
        p99_seconds: {type: number}
    Step:
      type: object
      required: [name, function, inputs]
      properties:
        name: {type: string}
        function: {type: string}
        inputs: {type: array, items: {$ref: "#/components/schemas/Input"}}
    Gpu:
      type: object
      required: [id, model, state, mig, node, memory_bytes]
      properties:
        id: {type: string}
        model: {type: string}
        state: {type: string}
        mig: {type: boolean}
        node: {type: integer}
        memory_bytes: {type: number}
        memory_used_bytes: {type: number}
        utilization: {type: number}
    Window:
      type: object
      required: [count, cpus]
      properties:
        start: {type: string, format: date-time}
        end: {type: string, format: date-time}
        count: {type: integer}
        cpus: {type: array, items: {type: integer}}
    Forecast:
      type: object
      required: [function, durations, source]
      properties:
        function: {type: string}
        cpus: {type: number}
        durations: {type: array, items: {$ref: "#/components/schemas/Quantile"}}
        source: {type: string}
    PlacementQueue:
      type: object
      required: [allocator, answers, actions, depth, busy_seconds, repairs]
      properties:
        allocator: {type: string}
        answers: {type: object, additionalProperties: {type: number}}
        actions: {type: object, additionalProperties: {$ref: "#/components/schemas/ActionCounts"}}
        depth: {type: integer}
        busy_seconds: {type: number}
        repairs: {type: number}
    Input:
      type: object
      required: [keyword]
      properties:
        keyword: {type: string}
        step: {type: string}
        argument: {type: integer}
        json: {type: string}
        pickle: {type: string, format: byte}
    Quantile:
      type: object
      required: [share, seconds]
      properties:
        share: {type: number}
        seconds: {type: number}
    ActionCounts:
      type: object
      required: [enqueued, dequeued, succeeded, failed, wait_seconds]
      properties:
        enqueued: {type: number}
        dequeued: {type: number}
        succeeded: {type: number}
        failed: {type: number}
        wait_seconds: {type: number}
