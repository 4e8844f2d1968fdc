# Ships the runs that an agent left in this job, and gates on their verdicts.
name: agent
on: pull_request

jobs:
  agent:
    runs-on: ubuntu-latest
    env:
      OTEL_EXPORTER_OTLP_ENDPOINT: ${{ vars.OTLP_ENDPOINT }}
      OTEL_EXPORTER_OTLP_HEADERS: ${{ secrets.OTLP_HEADERS }}
      OTEL_RESOURCE_ATTRIBUTES: vcs.ref.head.revision=${{ github.sha }}
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0} # for --spec-history
      - name: Install
        env:
          SOURCE: ${{ vars.SKILLSPEC_OTEL_GIT_URL }} # where you cloned skillspec-otel from
        run: |
          cargo install skillspec --locked --version 0.2.2
          pipx install "git+$SOURCE"
      - name: Run the agent
        run: make agent # yours; it leaves runs in .skillspec/traces
      - name: Ship
        if: ${{ !cancelled() }}
        run: skillspec-otel export --final
      - name: Gate
        if: ${{ !cancelled() }}
        run: >-
          skillspec-otel align --spec skills --spec-history --allow-unproven --publish
          --markdown "$GITHUB_STEP_SUMMARY" --html alignment.html
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: alignment, path: alignment.html}
