openapi: 3.1.0
info:
  title: quorlock's locks over HTTP
  version: "1"
  license: { name: MIT OR Apache-2.0, identifier: MIT OR Apache-2.0 }
  description: >
    A node serves this at `--http-listen` if it has `--http-locks`. Any node takes any call, and every
    call is safe to repeat. A call that has an `Origin` header is refused, so no web page can make one.
    Answers may gain fields. docs/http.md has examples.
servers:
  - url: http://127.0.0.1:7381
# With TLS, a call needs a user's secret or certificate.
security: [{}, { secret: [] }, { certificate: [] }]

paths:
  /v1/acquire:
    post:
      operationId: acquire
      summary: Takes a lock, and waits in its queue if asked to. A caller that hangs up leaves the queue.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [lock, lease_ms]
              properties:
                lock: { $ref: "#/components/schemas/Name" }
                lease_ms:
                  description: How long the lock lasts without a renewal.
                  type: integer
                  minimum: 1000
                  maximum: 600000
                wait_ms:
                  description: How long to wait in the queue. With 0, a taken lock is `busy` at once.
                  type: integer
                  minimum: 0
                  maximum: 3600000
                  default: 0
                request_id:
                  description: >
                    A new random text for each acquire, such as a UUID. A repeat with the same id gets the
                    same lease, for as long as that lasts. Two callers that share an id share the lock.
                  type: string
                  minLength: 16
                shared:
                  description: Takes the read side of a read/write lock.
                  type: boolean
                  default: false
                permits:
                  description: Takes `take` permits of a semaphore that has `of`.
                  type: object
                  additionalProperties: false
                  required: [take, of]
                  properties:
                    take: { type: integer, minimum: 1, maximum: 65536 }
                    of: { type: integer, minimum: 1, maximum: 65536 }
                label:
                  description: Says to others what the lock is held for. Up to 1,024 bytes.
                  type: string
                at_least_ms:
                  description: Keeps others out this long from the grant, even after the lease has ended.
                  type: integer
                  minimum: 0
                  default: 0
      responses:
        "200": { $ref: "#/components/responses/Lease" }
        "409": { $ref: "#/components/responses/Taken" }
        "410": { $ref: "#/components/responses/Lost" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/renew:
    post:
      operationId: renew
      summary: Gives a lease its whole time again.
      requestBody: { $ref: "#/components/requestBodies/Lease" }
      responses:
        "200": { $ref: "#/components/responses/Lease" }
        "410": { $ref: "#/components/responses/Lost" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/release:
    post:
      operationId: release
      summary: Ends a lease. Stop the work first.
      requestBody: { $ref: "#/components/requestBodies/Lease" }
      responses:
        "200":
          description: The lease is over.
          content:
            application/json:
              schema:
                type: object
                required: [was_held]
                properties:
                  was_held:
                    description: False if it had been lost, or released by an earlier call.
                    type: boolean
        default: { $ref: "#/components/responses/Problem" }

  /v1/inspect:
    post:
      operationId: inspect
      summary: Says whether a lease holds now. It renews nothing, and promises no further time.
      requestBody: { $ref: "#/components/requestBodies/Lease" }
      responses:
        "200":
          description: It holds.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Grant" }
        "410": { $ref: "#/components/responses/Lost" }
        default: { $ref: "#/components/responses/Problem" }

  /v1/holders:
    post:
      operationId: holders
      summary: Lists up to 1,000 holders of a lock.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [lock]
              properties:
                lock: { $ref: "#/components/schemas/Name" }
      responses:
        "200":
          description: The list is empty if the lock is free.
          content:
            application/json:
              schema:
                type: object
                required: [holders]
                properties:
                  holders:
                    type: array
                    items: { $ref: "#/components/schemas/Holder" }
        default: { $ref: "#/components/responses/Problem" }

components:
  securitySchemes:
    secret: { type: http, scheme: basic }
    certificate: { type: mutualTLS }

  requestBodies:
    Lease:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [lease]
            properties:
              lease: { type: string }

  responses:
    Lease:
      description: >
        The lock is held. It is safe to use until `waited_ms` plus `valid_ms` after the moment at which
        the request was sent.
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Grant"
              - type: object
                required: [lease, valid_ms, waited_ms]
                properties:
                  lease:
                    description: Whoever has this can renew and release. With TLS it must be the same user.
                    type: string
                  valid_ms:
                    description: The time that was left when the node answered.
                    type: integer
                  waited_ms:
                    description: The node had the request for at least this long.
                    type: integer
    Taken:
      description: The error is `busy` or `timed_out`. Nothing is left in the queue.
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Problem"
              - type: object
                required: [holder]
                properties:
                  holder:
                    oneOf: [{ $ref: "#/components/schemas/Holder" }, { type: "null" }]
    Lost:
      description: The error is `lost`. Stop the work, and then release the lease.
      content:
        application/json:
          schema:
            allOf:
              - $ref: "#/components/schemas/Problem"
              - type: object
                required: [reason]
                properties:
                  reason:
                    description: It has `ended` if it ran out or was released.
                    enum: [ended, evicted]
    Problem:
      description: >
        400, 413 or 415 for a malformed request; 401 or 403 for a credential or a grant; 422 for another
        refusal; and 503 if the cluster cannot serve now.
      content:
        application/json:
          schema: { $ref: "#/components/schemas/Problem" }

  schemas:
    Name:
      description: >
        A path such as `orders/42`. Or a list of any texts, each of which becomes one level, as with
        `quorlock escape`.
      oneOf:
        - type: string
        - { type: array, items: { type: string }, minItems: 1 }
    Token:
      description: The fencing token, which is a whole number below 2^63. Compare it as a number.
      type: string
      pattern: "^[0-9]+$"
    Grant:
      type: object
      required: [token, slots]
      properties:
        token: { $ref: "#/components/schemas/Token" }
        slots:
          description: Which of a semaphore's permits it holds, counted from 0.
          type: array
          items: { type: integer }
    Holder:
      type: object
      required: [lock, host, pid, label, token, since_ms]
      properties:
        lock: { type: string }
        host: { type: string, description: "For a lease, the address of its caller." }
        pid: { type: integer, description: Zero for a lease. }
        label: { type: string }
        token: { $ref: "#/components/schemas/Token" }
        since_ms: { type: integer, description: The Unix time of the grant. }
    Problem:
      type: object
      required: [error, message, retryable]
      properties:
        error:
          description: For programs, such as `unavailable`, `invalid_argument` or `wrong_kind`.
          type: string
        message: { type: string, description: For people. }
        retryable:
          description: Whether the same call may work later.
          type: boolean
