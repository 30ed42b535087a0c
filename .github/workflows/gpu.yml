name: GPU

# Not for pull requests, whose code would run on the project's own machine.
on:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:
  workflow_call:

permissions:
  contents: read

jobs:
  exhaustive:
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 180
    strategy:
      fail-fast: false
      max-parallel: 1
      matrix:
        torch: [oldest, newest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install
        run: |
          .ci/install "$RUNNER_TEMP/venv" ${{ matrix.torch }} test,launchers,interop
          echo "PYTHON=$RUNNER_TEMP/venv/bin/python" >>"$GITHUB_ENV"
      - name: Require a GPU, since without one the suite would pass in the interpreter
        run: |
          "$PYTHON" -c "import torch; assert torch.cuda.is_available()"
      - run: make test ARGS=--exhaustive
