version: v2
plugins:
  - local: tests/clients/node_modules/.bin/protoc-gen-es
    out: tests/clients/generated
    opt: [target=ts, import_extension=js]
