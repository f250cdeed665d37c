# For a project with no server. Copy this to .github/workflows/triager.yml, name triager's repository below, and
# set the secret TRIAGER_CACHE_KEY to a long random text.
name: triager
on:
  schedule: [{ cron: "*/15 * * * *" }]
  workflow_dispatch:
concurrency: triager # Two runs at once would each save their own database.
permissions: { actions: write, checks: read, contents: read, issues: read, pull-requests: write, statuses: read }
jobs:
  sync:
    runs-on: ubuntu-latest
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v5 # Only for triager.toml, if you have one.
        with: { persist-credentials: false, sparse-checkout: . }
      - uses: OWNER/triager@v0.3.0
        with:
          sync: true
          args: "" # A dry run until this is --post.
          cache-secret: ${{ secrets.TRIAGER_CACHE_KEY }}
