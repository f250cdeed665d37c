#!/usr/bin/env bash
# The steps of the Action's `sync`. A fork's pull request can read the Actions cache, so the database is encrypted there.
set -euo pipefail

data="$RUNNER_TEMP/triager-data"
cached="$RUNNER_TEMP/triager-db.gpg"

fail() {
    echo "::error::$1"
    exit 1
}

# gpg reads only the first line of a passphrase.
passphrase() {
    tr -d '\r\n' <<<"$SECRET"
}

# With an empty home and a given count of rounds, gpg needs no agent, which would outlive the job on a self-hosted runner.
with_secret() {
    gpg --homedir "$(mktemp -d -p "$RUNNER_TEMP")" --no-autostart --s2k-count 65011712 --no-symkey-cache \
        --batch --yes --quiet --pinentry-mode loopback --passphrase-fd 3 "$@" 3< <(passphrase)
}

decrypt() {
    (($(passphrase | wc -c) >= 20)) ||
        fail "Set cache-secret to a random text of at least 20 characters, such as the output of: openssl rand -hex 32"
    rm -rf "$data"
    mkdir -m 700 "$data"
    if [[ ! -f $cached ]]; then
        echo "The cache has no database yet, so this run starts one."
        return
    fi
    # gpg also "decrypts" a file that was never encrypted, and only its status tells the two apart.
    if ! status=$(with_secret --status-fd 1 --output "$data/packed.tar" --decrypt "$cached") || [[ $status != *"[GNUPG:] DECRYPTION_OKAY"* ]]; then
        fail "The cached database does not open with this cache-secret. Restore the secret, or delete the triager-db- caches to start anew."
    fi
    tar -xf "$data/packed.tar" -C "$data"
    rm "$data/packed.tar"
}

cycle() {
    read -rd '' -a arguments <<<"$ARGS" || true
    # The output quotes strangers' logs, which the runner must not take for workflow commands.
    resume=$(head -c 32 /dev/urandom | sha256sum | head -c 32)
    echo "::stop-commands::$resume"
    trap 'echo "::$resume::"' EXIT
    # It stops in time for the database to be saved, and the next run goes on from there.
    timeout --kill-after 30s 14m \
        triager sync --repo "$GITHUB_REPOSITORY" --api-url "$GITHUB_API_URL" --db "$data/triager.db" "${arguments[@]}"
}

encrypt() {
    tar -cf - --exclude '*.backup' -C "$data" . | with_secret --cipher-algo AES256 --output "$cached" --symmetric
}

# Old copies would evict the repository's own cache entries. The one before the newest stays, in case that is damaged.
prune() {
    caches="$GITHUB_API_URL/repos/$GITHUB_REPOSITORY/actions/caches"
    old=$(api --get --data 'key=triager-db-&sort=created_at&direction=desc&per_page=100' --data-urlencode "ref=$GITHUB_REF" "$caches" |
        jq '.actions_caches[2:][].id')
    for id in $old; do
        api --request DELETE "$caches/$id"
    done
}

api() {
    curl --fail --silent --show-error --retry 3 --max-time 60 --header @<(echo "Authorization: Bearer $GITHUB_TOKEN") "$@" ||
        fail "Cannot delete old copies of the database from the cache. The token needs the permission \"actions: write\"." >&2
}

case $1 in
    decrypt) decrypt ;;
    cycle) cycle ;;
    encrypt) encrypt ;;
    prune) prune ;;
    *) fail "There is no step $1." ;;
esac
