# A large suite on four runners, with one verdict and one comment.
# Put this repository's owner in place of OWNER.
name: energy
on: pull_request
permissions:
  contents: read
jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e . pytest pytest-xdist
      - uses: OWNER/pytest-energy@main
        with:
          args: --energy-benchmarks tests/benchmarks -n auto --energy-shard=${{ matrix.shard }}/4
  energy:
    needs: shard
    if: ${{ !cancelled() }} # a shard that failed or died must be told of too
    permissions: # only this job may write, and it runs none of the pull request's code
      contents: read
      pull-requests: write
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          pattern: energy-shard-*
          path: shards
      - uses: OWNER/pytest-energy@main
        with:
          shards: shards
