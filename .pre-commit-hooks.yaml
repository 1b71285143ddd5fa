# docs/testing.md shows how to use these.

# Each file that is passed is checked as a whole policy, so the pattern takes only the usual names of one.
- id: ortpolicy-check
  name: ortpolicy check
  description: Validate and lint the policies that changed.
  entry: ortpolicy check --strict
  language: python
  files: (^|/)(site|policy|[^/]+\.policy)\.ya?ml$
  require_serial: true

# An edit to an include, a table, an inventory or a model can break any test, so all of them run.
- id: ortpolicy-test
  name: ortpolicy test
  description: Run every *.test.yaml file.
  entry: ortpolicy test
  language: python
  files: \.(ya?ml|csv|json)$
  pass_filenames: false
