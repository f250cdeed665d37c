name: triager
description: Installs triager, and can run one cycle with its database kept in the Actions cache

inputs:
  sync:
    description: With "true", run `triager sync` on this repository. It needs a Linux runner with gpg and jq
    default: "false"
  args:
    description: More arguments for `triager sync`, split at spaces, such as `--post --config triager.toml`
    default: ""
  cache-secret:
    description: For `sync`, a random text of at least 20 characters that encrypts the cached database
    default: ""
  token:
    description: For `sync`, the GitHub token. Deleting old copies of the database takes the permission `actions` to write
    default: ${{ github.token }}
  sha256:
    description: The checksum that the archive must have. By default, the one published beside it
    default: ""
  releases-url:
    description: Where `vVERSION/triager-TARGET.tar.gz` is found. By default, the releases of this Action's repository
    default: ""

runs:
  using: composite
  steps:
    - name: Install triager
      shell: bash
      env:
        RELEASES: ${{ inputs.releases-url || format('{0}/{1}/releases/download', github.server_url, github.action_repository) }}
        SHA256: ${{ inputs.sha256 }}
      run: bash "$GITHUB_ACTION_PATH/action/install.sh"

    # A cache entry cannot be changed, so each run restores the newest and saves a new one.
    - name: Restore the database
      id: restored
      if: inputs.sync == 'true'
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/triager-db.gpg
        key: triager-db-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: triager-db-
    - name: Decrypt the database
      id: decrypted
      if: inputs.sync == 'true'
      shell: bash
      env:
        SECRET: ${{ inputs.cache-secret }}
      run: bash "$GITHUB_ACTION_PATH/action/sync.sh" decrypt
    - name: Sync
      if: inputs.sync == 'true'
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
        ARGS: ${{ inputs.args }}
      run: bash "$GITHUB_ACTION_PATH/action/sync.sh" cycle
    - name: Encrypt the database, even after a failure
      id: encrypted
      if: always() && steps.decrypted.outcome == 'success'
      shell: bash
      env:
        SECRET: ${{ inputs.cache-secret }}
      run: bash "$GITHUB_ACTION_PATH/action/sync.sh" encrypt
    - name: Save the database
      id: saved
      if: always() && steps.encrypted.outcome == 'success'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/triager-db.gpg
        key: ${{ steps.restored.outputs.cache-primary-key }}
    - name: Delete older copies
      if: always() && steps.saved.outcome == 'success'
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
      run: bash "$GITHUB_ACTION_PATH/action/sync.sh" prune
