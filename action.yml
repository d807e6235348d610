name: pytest-energy
description: Fail a pull request that makes Python code take more energy or memory, and say so in a comment.
branding:
  icon: zap
  color: green

inputs:
  args:
    description: Arguments for pytest, such as "--energy-benchmarks tests/benchmarks". Quotes group words, and nothing is expanded.
    default: ""
  name:
    description: Names the comment, the artifact and the history's folder. Each job of a matrix needs its own, unless they are shards of one run.
    default: energy
  against:
    description: A ref that the checkout has, to compare with in place of the merge base.
    default: ""
  shards:
    description: A folder with the downloaded reports of jobs that ran with --energy-shard. They are merged, and no test is run.
    default: ""
  comment:
    description: Whether to keep a comment in the pull request.
    default: "true"
  history-branch:
    description: A branch to which runs on the default branch add their results and a page of trends.
    default: ""
  python:
    description: The Python in which the project is installed.
    default: python
  working-directory:
    description: Where pytest runs.
    default: .
  token:
    description: The token that writes the comment.
    default: ${{ github.token }}

outputs:
  verdict:
    description: regressed, inconclusive, accepted, pass, improved, measured (nothing to compare with) or error.
    value: ${{ steps.gate.outputs.verdict }}
  reports:
    description: The folder with energy.json, energy.md and energy.html.
    value: ${{ steps.gate.outputs.reports }}

# Inputs reach the shell only as variables, so they stay text.
runs:
  using: composite
  steps:
    - name: Install pytest-energy, unless the project has
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
      run: |
        "$ENERGY_PYTHON" -c "import pytest_energy.github" 2>/dev/null ||
          "$ENERGY_PYTHON" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Gate on energy and memory
      id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
        ENERGY_ARGS: ${{ inputs.args }}
        ENERGY_NAME: ${{ inputs.name }}
        ENERGY_AGAINST: ${{ inputs.against }}
        ENERGY_SHARDS: ${{ inputs.shards }}
        ENERGY_COMMENT: ${{ inputs.comment }}
        ENERGY_HISTORY: ${{ inputs.history-branch }}
        PYTEST_ENERGY_TOKEN: ${{ inputs.token }}
      run: |
        "$ENERGY_PYTHON" -m pytest_energy github --args="$ENERGY_ARGS" --name="$ENERGY_NAME" \
          --against="$ENERGY_AGAINST" --comment="$ENERGY_COMMENT" --history-branch="$ENERGY_HISTORY" \
          --shards="$ENERGY_SHARDS"
    - name: Upload the reports
      if: ${{ !cancelled() && steps.gate.outputs.reports != '' }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.gate.outputs.name }}-report
        path: ${{ steps.gate.outputs.reports }}
        overwrite: true
