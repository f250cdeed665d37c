# For a small project with no server: copy this to .github/workflows/triager.yml, and set the repository variables
# TRIAGER_GIT (the address of triager's source) and TRIAGER_REV (the commit to install).
# Also set the secret TRIAGER_CACHE_KEY to a long random text. A fork's pull request can read the cache, so the database
# is kept there encrypted.
# It is a dry run until you add --post to the sync step.
name: triager

on:
  schedule:
    - cron: "*/15 * * * *"
  workflow_dispatch:

# Two runs at once would each save their own database.
concurrency:
  group: triager

permissions:
  actions: write
  checks: read
  contents: read
  issues: read
  pull-requests: write
  statuses: read

jobs:
  sync:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - name: Check out triager.toml, if there is one
        uses: actions/checkout@v5
        with:
          persist-credentials: false
          sparse-checkout: triager.toml
          sparse-checkout-cone-mode: false

      - name: Restore the binary
        id: binary
        uses: actions/cache/restore@v4
        with:
          path: ~/triager
          key: triager-binary-${{ runner.os }}-${{ vars.TRIAGER_REV }}
      - name: Build the binary
        if: steps.binary.outputs.cache-hit != 'true'
        env:
          SOURCE: ${{ vars.TRIAGER_GIT }}
          REV: ${{ vars.TRIAGER_REV }}
        run: cargo install --locked --git "$SOURCE" --rev "$REV" --root ~/triager triager
      - name: Save the binary
        if: steps.binary.outputs.cache-hit != 'true'
        uses: actions/cache/save@v4
        with:
          path: ~/triager
          key: ${{ steps.binary.outputs.cache-primary-key }}

      # A cache entry cannot be changed, so each run saves a new one and restores the newest.
      - name: Restore the database
        id: database
        uses: actions/cache/restore@v4
        with:
          path: triager.db.gpg
          key: triager-db-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: triager-db-
      - name: Decrypt the database
        id: decrypted
        env:
          KEY: ${{ secrets.TRIAGER_CACHE_KEY }}
        run: |
          : "${KEY:?set the secret TRIAGER_CACHE_KEY}"
          mkdir data
          if [ -f triager.db.gpg ]; then
            gpg --batch --quiet --passphrase-fd 0 --output data.tar --decrypt triager.db.gpg <<< "$KEY"
            tar -xf data.tar
          fi
      - name: Sync
        timeout-minutes: 14
        env:
          GITHUB_TOKEN: ${{ github.token }}
        run: ~/triager/bin/triager sync --repo "$GITHUB_REPOSITORY" --api-url "$GITHUB_API_URL" --db data/triager.db
      - name: Encrypt the database, even after a failure
        id: encrypted
        if: always() && steps.decrypted.outcome == 'success'
        env:
          KEY: ${{ secrets.TRIAGER_CACHE_KEY }}
        run: |
          tar -cf data.tar --exclude '*.backup' data
          gpg --batch --yes --passphrase-fd 0 --output triager.db.gpg --symmetric data.tar <<< "$KEY"
      - name: Save the database
        id: saved
        if: always() && steps.encrypted.outcome == 'success'
        uses: actions/cache/save@v4
        with:
          path: triager.db.gpg
          key: ${{ steps.database.outputs.cache-primary-key }}
      # Left there, they would fill the repository's cache and evict its own entries. The one before the newest stays,
      # in case the newest was not saved whole.
      - name: Delete older copies from the cache
        if: always() && steps.saved.outcome == 'success'
        env:
          GH_TOKEN: ${{ github.token }}
          GH_ENTERPRISE_TOKEN: ${{ github.token }}
        run: |
          export GH_REPO="${GITHUB_SERVER_URL#https://}/$GITHUB_REPOSITORY"
          for prefix in triager-db- triager-binary-; do
            gh cache list --key "$prefix" --ref "$GITHUB_REF" --sort created_at --order desc --limit 100 \
              --json id --jq '.[2:][].id' | xargs --no-run-if-empty --max-args 1 gh cache delete
          done
