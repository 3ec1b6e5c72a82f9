version: "2"

run:
  tests: true
  build-tags: [chaos]
  allow-serial-runners: true

linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, revive, unconvert]
  settings:
    revive:
      rules:
        - name: context-as-argument
          arguments:
            - allowTypesBefore: "*testing.T,*testing.B,testing.TB"
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: indent-error-flow
        - name: range
        - name: receiver-naming
        - name: time-naming
        - name: unreachable-code
        - name: unused-parameter
        - name: var-naming
  exclusions:
    # Unchecked errors of Close, Flush, Print and Remove.
    presets: [std-error-handling]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
