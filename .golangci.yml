version: "2"

run:
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - modernize
    - nolintlint
    - revive
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      # Imports point one way. A rule lists the packages of ours that one package
      # may import: $ ends an exact name, and / stands for all packages below.
      rules:
        leaves:
          <<: &ours
            list-mode: lax
            deny: [{pkg: culvert/, desc: "see the rules in .golangci.yml"}]
          files: ["**/internal/memory/*.go", "**/internal/clock/*.go", "**/internal/ending/*.go", "**/internal/extra/*.go", "**/internal/rule/*.go", "!$test"]
        socket:
          <<: *ours
          files: ["**/internal/socket/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
        buffer:
          <<: *ours
          files: ["**/internal/buffer/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/socket$
        observe:
          <<: *ours
          files: ["**/internal/observe/*.go", "!$test"]
          allow:
            - culvert/internal/rule$
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/buffer$
        transport:
          <<: *ours
          files: ["**/internal/transport/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/socket$
        kafka-library:
          <<: *ours
          files: ["**/internal/kafka/library/*.go", "!$test"]
        kafka-wire:
          <<: *ours
          files: ["**/internal/kafka/wire/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
        kafka-serial:
          <<: *ours
          files: ["**/internal/kafka/serial/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/socket$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
        kafka-topology:
          <<: *ours
          files: ["**/internal/kafka/topology/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/transport$
        kafka-auth:
          <<: *ours
          files: ["**/internal/kafka/auth/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/topology$
            - culvert/internal/transport$
        kafka-upstream:
          <<: *ours
          files: ["**/internal/kafka/upstream/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/serial$
            - culvert/internal/kafka/topology$
            - culvert/internal/transport$
        kafka-api:
          <<: *ours
          files: ["**/internal/kafka/api/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/library$
            - culvert/internal/kafka/topology$
        kafka-view:
          <<: *ours
          files: ["**/internal/kafka/view/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/api$
            - culvert/internal/kafka/library$
            - culvert/internal/kafka/topology$
            - culvert/internal/transport$
        kafka-filter:
          <<: *ours
          files: ["**/internal/kafka/filter/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/api$
        kafka-route:
          <<: *ours
          files: ["**/internal/kafka/route/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/api$
            - culvert/internal/kafka/upstream$
            - culvert/internal/kafka/topology$
            - culvert/internal/kafka/serial$
        kafka-fetch-share:
          <<: *ours
          files: ["**/internal/kafka/fetch/*.go", "**/internal/kafka/share/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/route$
            - culvert/internal/kafka/library$
            - culvert/internal/kafka/api$
            - culvert/internal/kafka/upstream$
            - culvert/internal/kafka/topology$
            - culvert/internal/kafka/serial$
        kafka-relay:
          <<: *ours
          files: ["**/internal/kafka/relay/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/observe$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/api$
            - culvert/internal/kafka/auth$
            - culvert/internal/kafka/fetch$
            - culvert/internal/kafka/share$
            - culvert/internal/kafka/route$
            - culvert/internal/kafka/serial$
            - culvert/internal/kafka/topology$
            - culvert/internal/kafka/upstream$
        kafka:
          <<: *ours
          files: ["**/internal/kafka/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/kafka/
            - culvert/internal/transport$
        pulsar:
          <<: *ours
          files: ["**/internal/pulsar/*.go", "**/internal/pulsar/*/*.go", "!**/pulsartest/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/transport$
            - culvert/internal/socket$
            - culvert/internal/pulsar/
        accesslog:
          <<: *ours
          files: ["**/internal/accesslog/*.go", "!$test"]
          allow:
            - culvert/internal/observe$
            - culvert/internal/rule$
        admin:
          <<: *ours
          files: ["**/internal/admin/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
        doctor:
          <<: *ours
          files: ["**/internal/doctor/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/transport$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka/auth$
            - culvert/internal/pulsar/wire$
            - culvert/internal/pulsar/link$
        demo:
          <<: *ours
          files: ["**/internal/demo/*.go", "!$test"]
          allow:
            - culvert/internal/kafka/filter$
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/transport$
            - culvert/internal/kafka/wire$
            - culvert/internal/kafka$
            - culvert/internal/admin$
        config:
          <<: *ours
          files: ["**/internal/config/*.go", "!$test"]
          allow:
            - culvert/internal/accesslog$
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/transport$
            - culvert/internal/kafka/
            - culvert/internal/pulsar/
        server:
          <<: *ours
          files: ["**/internal/server/*.go", "!$test"]
          allow:
            - culvert/internal/accesslog$
            - culvert/internal/pulsar/rehearsal$
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/transport$
            - culvert/internal/kafka$
            - culvert/internal/kafka/filter$
            - culvert/internal/pulsar$
            - culvert/internal/admin$
            - culvert/internal/config$
        cli:
          <<: *ours
          files: ["**/internal/cli/*.go", "!$test"]
          allow:
            - culvert/internal/clock$
            - culvert/internal/memory$
            - culvert/internal/ending$
            - culvert/internal/extra$
            - culvert/internal/rule$
            - culvert/internal/buffer$
            - culvert/internal/observe$
            - culvert/internal/config$
            - culvert/internal/server$
            - culvert/internal/doctor$
            - culvert/internal/demo$
    nolintlint:
      require-explanation: true
      require-specific: true
    sloglint:
      static-msg: true
  exclusions:
    presets:
      # The error of a Close, a Flush or a print to the console.
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [culvert]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
