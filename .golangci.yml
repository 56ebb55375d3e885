version: "2"
run:
  build-tags: [compose]
linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nolintlint
    - revive
    - testifylint
    - unconvert
    - unparam
    - usetesting
  settings:
    depguard:
      rules:
        one-transport:
          files: ["!**/messages/**", "!$test"]
          deny:
            - pkg: github.com/pebbe/zmq4
              desc: use messages/transport
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/hotpin/hotpin]
