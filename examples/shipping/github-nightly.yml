# Every night: judges the team's runs, and fails only on what the baseline does not list.
# To accept what it has found, run the same command with --update-baseline, and commit the file.
name: nightly
on:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run: {shell: bash} # so that a pipe fails if its first command does
env:
  SKILLSPEC_VERSION: 0.2.2
  SOURCE: ${{ vars.SKILLSPEC_OTEL_GIT_URL }} # where you cloned skillspec-otel from

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for --spec-history
          persist-credentials: false
      - uses: actions/setup-python@v6
        with: {python-version: "3.15"}
      - name: Install
        run: |
          curl -fsSL https://raw.githubusercontent.com/modiqo/skillspec/main/install.sh | sh
          echo "$HOME/.local/bin" >> "$GITHUB_PATH"
          pipx install --python python3.15 "git+$SOURCE"
      - name: Gate
        env:
          QUERY_URL: ${{ vars.QUERY_URL }}
          SKILLSPEC_OTEL_TOKEN: ${{ secrets.QUERY_TOKEN }}
        # Two days, so that a run which is still going tonight is judged tomorrow.
        run: >-
          skillspec-otel align --from "$QUERY_URL" --since 2d --spec skills --spec-history
          --allow-unproven --allow unfinished,open --baseline known-failures.json
          --markdown "$GITHUB_STEP_SUMMARY" --html alignment.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: alignment, path: alignment.html}
