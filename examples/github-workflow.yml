# Copy to .github/workflows/energy.yml, and put this repository's owner in place of OWNER.
name: energy
on:
  pull_request:
  push:
    branches: [main]
permissions:
  pull-requests: write # for the comment
  contents: write # for the history branch; without one, `read` will do
concurrency: # so that a late run cannot overwrite a newer one's comment
  group: energy-${{ github.event.pull_request.number || github.sha }}
  cancel-in-progress: true
jobs:
  energy:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false # or the tests could read the token
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e . pytest
      - uses: OWNER/pytest-energy@main
        with:
          args: --energy-benchmarks tests/benchmarks
          history-branch: energy-history
