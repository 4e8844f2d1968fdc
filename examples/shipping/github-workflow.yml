# On a pull request: `replay` tries a spec edit on last week's tasks, and `agent` runs the agent and gates on its runs.
name: pull request
on: pull_request
permissions:
  contents: read
defaults:
  run: {shell: bash} # so that a pipe fails if its first command does
env:
  SKILLSPEC_VERSION: 0.2.2
  SOURCE: ${{ vars.SKILLSPEC_OTEL_GIT_URL }} # where you cloned skillspec-otel from

jobs:
  replay:
    # GitHub gives a fork's pull request, and Dependabot's, none of your secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4 # the merge of the edit into its base
        with: {fetch-depth: 0, persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.15"}
      - name: Install
        run: |
          curl -fsSL https://raw.githubusercontent.com/modiqo/skillspec/main/install.sh | sh
          echo "$HOME/.local/bin" >> "$GITHUB_PATH"
          pipx install --python python3.15 "git+$SOURCE"
      - name: Replay
        env:
          QUERY_URL: ${{ vars.QUERY_URL }}
          SKILLSPEC_OTEL_TOKEN: ${{ secrets.QUERY_TOKEN }}
        # HEAD^1 is the base. A pull request that edits no skill does not need the backend to be up.
        run: >-
          git diff --quiet HEAD^1 HEAD -- skills ||
          skillspec-otel replay --from "$QUERY_URL" --since 7d --spec skills --base HEAD^1
          --markdown "$GITHUB_STEP_SUMMARY"

  agent:
    if: github.event.pull_request.head.repo.full_name == github.repository && github.actor != 'dependabot[bot]'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          ref: ${{ github.event.pull_request.head.sha }} # runs name their commit, and no branch holds the merge
          fetch-depth: 0 # for --spec-history
          persist-credentials: false
      - uses: actions/setup-python@v6
        with: {python-version: "3.15"}
      - name: Install
        run: |
          curl -fsSL https://raw.githubusercontent.com/modiqo/skillspec/main/install.sh | sh
          echo "$HOME/.local/bin" >> "$GITHUB_PATH"
          pipx install --python python3.15 "git+$SOURCE"
      - name: Run the agent
        run: make agent # yours; it leaves runs in .skillspec/traces
      - name: Ship and gate
        if: ${{ !cancelled() }}
        env:
          OTEL_EXPORTER_OTLP_ENDPOINT: ${{ vars.OTLP_ENDPOINT }}
          OTEL_EXPORTER_OTLP_HEADERS: ${{ secrets.OTLP_HEADERS }}
          OTEL_RESOURCE_ATTRIBUTES: vcs.ref.head.revision=${{ github.event.pull_request.head.sha }}
        # The gate reads the runs themselves, so an outage of telemetry blocks no merge.
        run: |
          skillspec-otel export --final || echo "::warning::The runs were not all shipped."
          skillspec-otel align --spec skills --spec-history --allow-unproven --publish \
            --markdown "$GITHUB_STEP_SUMMARY" --html alignment.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: alignment, path: alignment.html}
