version: v2
plugins:
  - local: bin/tools/protoc-gen-go
    out: .
    opt: module=github.com/hotpin/hotpin
  # Encoding without reflection, for the call path.
  - local: bin/tools/protoc-gen-go-vtproto
    out: .
    opt: module=github.com/hotpin/hotpin,features=marshal+unmarshal+size
  - protoc_builtin: python
    out: python
