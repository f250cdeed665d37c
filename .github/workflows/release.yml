# On a tag, builds each platform's binary once, and ships it as a wheel, an archive and, for Linux, in an image.
# Two repository variables switch on publishing beyond the GitHub release:
#   CONTAINER_REGISTRY  the host of GitHub's container registry
#   PUBLISH_WHEELS      "true", once the package index trusts this workflow
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  build:
    strategy:
      matrix:
        include:
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: windows-2025, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/setup-python@v6
        with: { python-version: "3.13" }
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          rust-toolchain: stable
          args: --release --out dist
      - name: Install the wheel, compare its version with the tag, and run it
        shell: bash
        run: |
          python -m pip install --no-index dist/*.whl
          cd "$RUNNER_TEMP"
          test "$(triager --version)" = "triager ${GITHUB_REF_NAME#v}"
          triager demo --once
          triager run -- git --version
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl

  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v5
        with: { path: wheels, pattern: wheel-* }
      - name: Make the archives and checksums
        run: |
          for wheel in wheels/*/*.whl; do
            .github/archive.sh "$wheel" "$(dirname "${wheel#wheels/wheel-}")" dist
            cp "$wheel" dist
          done
          cd dist
          for wheel in *.whl; do sha256sum "$wheel" > "$wheel.sha256"; done
      - name: Publish them with this version's part of the changelog
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          awk -v version="${GITHUB_REF_NAME#v}" '/^## / { wanted = $2 == version; next } wanted' CHANGELOG.md > notes.md
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file notes.md

  image:
    needs: release
    runs-on: ubuntu-24.04
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with: { persist-credentials: false }
      - uses: actions/download-artifact@v5
        with: { path: wheels, pattern: wheel-*-linux-gnu }
      - name: Take the binaries from the wheels
        run: |
          mkdir binaries
          unzip -j wheels/wheel-x86_64-*/*.whl '*.data/scripts/triager' -d binaries/amd64
          unzip -j wheels/wheel-aarch64-*/*.whl '*.data/scripts/triager' -d binaries/arm64
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        if: vars.CONTAINER_REGISTRY != ''
        with:
          registry: ${{ vars.CONTAINER_REGISTRY }}
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/metadata-action@v5
        id: names
        with:
          images: ${{ vars.CONTAINER_REGISTRY || 'localhost' }}/${{ github.repository }}
          tags: type=semver,pattern={{version}}
      - uses: docker/build-push-action@v6
        with:
          context: .
          file: config/Dockerfile
          build-contexts: binaries=binaries
          platforms: linux/amd64,linux/arm64
          tags: ${{ steps.names.outputs.tags }}
          labels: ${{ steps.names.outputs.labels }}
          push: ${{ vars.CONTAINER_REGISTRY != '' }}

  wheels:
    needs: release
    if: vars.PUBLISH_WHEELS == 'true'
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with: { path: dist, pattern: wheel-*, merge-multiple: true }
      - uses: pypa/gh-action-pypi-publish@release/v1
