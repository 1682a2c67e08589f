openapi: 3.1.0
info:
  title: infosys
  version: "1"
  description: >-
    The directory as JSON. A caller sees what the access rules let it see over LDAP. Responses are compressed if the
    client accepts gzip. Send the ETag back in If-None-Match to get 304 while nothing has changed.
paths:
  /api/search:
    get:
      operationId: search
      summary: Search the directory, as with LDAP
      parameters:
        - {name: base, in: query, schema: {type: string, default: ""}, description: A DN. Empty means all suffixes.}
        - {name: scope, in: query, schema: {type: string, enum: [base, one, sub, children], default: sub}}
        - {name: filter, in: query, schema: {type: string, default: (objectClass=*)}, description: As in RFC 4515.}
        - {name: attributes, in: query, schema: {type: string}, description: Comma-separated names. Default all.}
        - {name: limit, in: query, schema: {type: integer, minimum: 0, default: 0}, description: 0 means all.}
      responses:
        "200":
          description: The entries, parents first.
          content: {application/json: {schema: {$ref: "#/components/schemas/Entries"}}}
        "304": {$ref: "#/components/responses/NotModified"}
        default: {$ref: "#/components/responses/Error"}
  /api/queues:
    get:
      operationId: queues
      summary: List the queues that admit a user and can run a job of a given size
      parameters:
        - name: wait
          in: query
          schema: {type: number, minimum: 0, maximum: 300, default: 0}
          description: With If-None-Match, the seconds to wait for the list to change before the answer is 304.
      responses:
        "200":
          description: The queues, by site, host and name.
          content: {application/json: {schema: {$ref: "#/components/schemas/QueueList"}}}
        "304": {$ref: "#/components/responses/NotModified"}
        default: {$ref: "#/components/responses/Error"}
  /api/sql:
    get:
      operationId: select
      summary: Run a SELECT on the queue tables and the GLUE 2 tables
      parameters:
        - {name: query, in: query, required: true, schema: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Rows"}
        "304": {$ref: "#/components/responses/NotModified"}
        default: {$ref: "#/components/responses/Error"}
    post:
      operationId: selectLong
      summary: Run a SELECT that is too long for a URL
      requestBody: {required: true, content: {text/plain: {schema: {type: string}}}}
      responses:
        "200": {$ref: "#/components/responses/Rows"}
        default: {$ref: "#/components/responses/Error"}
  /match:
    post:
      operationId: match
      summary: List the queues that can run a job, best first
      requestBody: {required: true, description: JDL or ADL., content: {text/plain: {schema: {type: string}}}}
      responses:
        "200":
          description: The matches.
          content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
        default: {$ref: "#/components/responses/Error"}
  /health:
    get:
      operationId: health
      summary: Whether the node is up
      responses:
        "200": {description: The node is up.}
  /ready:
    get:
      operationId: ready
      summary: Whether the node can serve complete data
      responses:
        "200": {description: The data is complete.}
        "503": {description: The node is starting or stopping.}
components:
  responses:
    NotModified:
      description: The response with that ETag is still current.
    Error:
      description: 400 for a bad request, 404 for a base that does not exist, 503 when the node is busy.
      content:
        application/json:
          schema: {type: object, required: [error], properties: {error: {type: string}}}
    Rows:
      description: The result.
      content:
        application/json:
          schema:
            type: object
            required: [columns, rows]
            properties:
              columns: {type: array, items: {type: string}}
              rows: {type: array, items: {type: array, items: {type: [string, number, "null"]}}}
  schemas:
    Value: {type: [string, integer, boolean]}
    Entries:
      type: object
      required: [total, entries]
      properties:
        total: {type: integer, description: "How many entries match, regardless of the limit."}
        entries:
          type: array
          items:
            type: object
            required: [dn, attributes]
            properties:
              dn: {type: string}
              attributes:
                type: object
                description: >-
                  The LDAP schema decides the types. A single-valued attribute is a value, and any other is an array.
                  Binary values are in base64.
                additionalProperties:
                  oneOf:
                    - {$ref: "#/components/schemas/Value"}
                    - {type: array, items: {$ref: "#/components/schemas/Value"}}
