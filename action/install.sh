#!/usr/bin/env bash
# Downloads the release that this Action belongs to, verifies it, and puts it on the path of later steps.
set -euo pipefail

fail() {
    echo "::error::$1"
    exit 1
}

download() {
    curl --fail --silent --show-error --location --retry 3 --max-time 300 --output "$1" "$release/$1" ||
        fail "Cannot download $release/$1. Use this Action at a released version, or set releases-url."
}

case "$RUNNER_OS $RUNNER_ARCH" in
    "Linux X64") target=x86_64-unknown-linux-gnu ;;
    "Linux ARM64") target=aarch64-unknown-linux-gnu ;;
    "macOS X64") target=x86_64-apple-darwin ;;
    "macOS ARM64") target=aarch64-apple-darwin ;;
    "Windows X64") target=x86_64-pc-windows-msvc ;;
    *) fail "triager has no release for $RUNNER_OS on $RUNNER_ARCH." ;;
esac

# The Action's ref may be a commit, so the version comes from its files.
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")
release="${RELEASES%/}/v$version"
archive="triager-$target.tar.gz"

# Names are relative from here on, since tar on Windows takes a drive letter for a host.
folder="$RUNNER_TEMP/triager-$version"
mkdir -p "$folder"
cd "$folder"

download "$archive"
if [[ -z $SHA256 ]]; then
    download "$archive.sha256"
    SHA256=$(head -c 64 "$archive.sha256")
fi
if [[ $RUNNER_OS == macOS ]]; then found=$(shasum -a 256 <"$archive"); else found=$(sha256sum <"$archive"); fi
[[ ${found:0:64} == "$(tr A-F a-f <<<"$SHA256")" ]] ||
    fail "$release/$archive has the checksum ${found:0:64}, which is not the expected one. Nothing was installed."

tar -xzf "$archive" --strip-components 1
echo "$folder" >>"$GITHUB_PATH"
echo "Installed triager $version for $target."
