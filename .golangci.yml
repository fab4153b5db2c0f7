version: "2"
run:
  timeout: 20m
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - loggercheck
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    misspell:
      locale: ""
  exclusions:
    rules:
      # Clusters still have in-tree volumes, which CSI migration hands to drivers.
      - linters: [staticcheck]
        text: "SA1019: .*(AWSElasticBlockStore|GCEPersistentDisk|AzureDisk|Cinder|VsphereVolume|PortworxVolume) is deprecated"
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/k8s-mooring/mooring
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
