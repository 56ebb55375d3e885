version: v2
plugins:
  - local: bin/tools/protoc-gen-go
    out: .
    opt: module=github.com/hotpin/hotpin
