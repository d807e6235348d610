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
    description: A branch to which runs of the default branch's own commit add their results and a page of trends.
    default: ""
  python:
    description: The Python in which the project is installed.
    default: python
  working-directory:
    description: Where pytest runs.
    default: .
  token:
    description: The token that writes the comment. It also fetches and pushes, if the checkout has kept no credentials.
    default: ${{ github.token }}

outputs:
  verdict:
    description: regressed, inconclusive, accepted, pass, improved, measured (nothing to compare with) or error.
    value: ${{ steps.gate.outputs.verdict }}
  reports:
    description: The folder with energy.json, energy.md and energy.html.
    value: ${{ steps.gate.outputs.reports }}

# Inputs reach the shell only as variables, so they stay text.
# A step that has the token runs no test. With -I -S, Python imports nothing from the checkout or
# from what the project installed, and NoDefault... keeps Windows from running a program in it.
runs:
  using: composite
  steps:
    - name: Check the checkout, and fetch what it lacks
      id: fetch
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
        ENERGY_AGAINST: ${{ inputs.against }}
        ENERGY_SHARDS: ${{ inputs.shards }}
        ENERGY_COMMENT: ${{ inputs.comment }}
        ENERGY_HISTORY_BRANCH: ${{ inputs.history-branch }}
        PYTEST_ENERGY_TOKEN: ${{ inputs.token }}
        NoDefaultCurrentDirectoryInExePath: "1"
      run: |
        "$ENERGY_PYTHON" -I -S "$GITHUB_ACTION_PATH/pytest_energy/github/__main__.py" fetch
    - name: Install pytest-energy, unless the project has
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
      run: |
        python=$("$ENERGY_PYTHON" -I -S -c "import sys; print(sys.executable, end='')")
        cd "$RUNNER_TEMP" # so that a job that merges shards imports nothing from the checkout
        "$python" -c "import pytest_energy.github" 2>/dev/null ||
          "$python" -m pip install --quiet "$GITHUB_ACTION_PATH"
    - name: Gate on energy and memory
      id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
        ENERGY_FOLDER: ${{ steps.fetch.outputs.folder }}
        ENERGY_ARGUMENTS: ${{ inputs.args }}
        ENERGY_NAME: ${{ inputs.name }}
        ENERGY_SHARDS: ${{ inputs.shards }}
      run: |
        "$ENERGY_PYTHON" "$GITHUB_ACTION_PATH/pytest_energy/github/__main__.py" gate
    - name: Comment in the pull request
      if: ${{ !cancelled() && steps.fetch.outputs.folder != '' }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
        ENERGY_FOLDER: ${{ steps.fetch.outputs.folder }}
        ENERGY_NAME: ${{ inputs.name }}
        ENERGY_COMMENT: ${{ inputs.comment }}
        PYTEST_ENERGY_TOKEN: ${{ inputs.token }}
        NoDefaultCurrentDirectoryInExePath: "1"
      run: |
        "$ENERGY_PYTHON" -I -S "$GITHUB_ACTION_PATH/pytest_energy/github/__main__.py" comment
    # This one needs the installed libraries. It runs only for the default branch's own commit.
    - name: Add to the history
      if: ${{ !cancelled() && steps.fetch.outputs.record == 'true' && steps.gate.outputs.reports != '' }}
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ENERGY_PYTHON: ${{ inputs.python }}
        ENERGY_FOLDER: ${{ steps.fetch.outputs.folder }}
        ENERGY_NAME: ${{ inputs.name }}
        ENERGY_HISTORY_BRANCH: ${{ inputs.history-branch }}
        PYTEST_ENERGY_TOKEN: ${{ inputs.token }}
      run: |
        "$ENERGY_PYTHON" "$GITHUB_ACTION_PATH/pytest_energy/github/__main__.py" record
    - name: Upload the reports
      if: ${{ !cancelled() && steps.gate.outputs.reports != '' }}
      continue-on-error: ${{ github.server_url != 'https://github.com' }} # Enterprise Server refuses v4
      uses: actions/upload-artifact@v4
      with:
        name: ${{ steps.gate.outputs.name }}-report
        path: ${{ steps.gate.outputs.reports }}
        overwrite: true
