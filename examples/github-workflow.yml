# Copy to .github/workflows/energy.yml.
name: energy
on: pull_request
permissions:
  contents: read
jobs:
  energy:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 2 # the merge commit, and its parents
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # requirements-dev.txt should list pytest-energy by its git URL.
      - run: pip install -r requirements-dev.txt -e .
      - name: Compare with the branch that this would merge into
        run: pytest --energy-against=HEAD^1 --energy-report=energy.md --energy-report=energy.html
      - name: Show the verdicts on the job's page
        if: ${{ !cancelled() && hashFiles('energy.md') != '' }}
        run: cat energy.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: energy-report
          path: energy.html
