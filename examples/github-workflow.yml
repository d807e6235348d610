# Copy to .github/workflows/energy.yml.
name: energy
on: pull_request
permissions:
  contents: read
jobs:
  energy:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      # requirements-dev.txt should list pytest-energy by its git URL.
      - run: pip install -r requirements-dev.txt -e .
      - run: pytest --energy --energy-baseline=energy-baseline.json
