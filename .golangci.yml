version: "2"
run:
  build-tags: [chaos, compose, install]
linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
    - forbidigo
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
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^messages\.Value\.(Get)?Data$
          msg: its memory may be ZeroMQ's, so read it through Value.Use
  exclusions:
    rules:
      - linters: [forbidigo]
        path-except: ^(scheduler|executor)/
      - linters: [forbidigo]
        path: _test\.go$
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/hotpin/hotpin]
