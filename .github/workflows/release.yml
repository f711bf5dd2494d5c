# A tag such as v0.1.0 makes a draft release, with a binary and a wheel for each platform, and the npm packages.
# Started by hand, it builds and tests the same files, and releases nothing.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

defaults:
  run:
    shell: bash

jobs:
  sources:
    name: Installs from source
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: |
          version=$(cargo pkgid parchin-cli | sed 's/.*[#@]//')
          [[ $GITHUB_REF_NAME == "v$version" ]] || { echo "::error::The version is $version"; exit 1; }
      - name: Install the test clients
        run: sudo env "PATH=$PATH" scripts/install-test-tools && sudo chown -R "$USER" target
      - run: scripts/test-installs

  build:
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    strategy:
      fail-fast: false
      matrix:
        # A Linux binary needs at least the glibc that it was built on, so those runners are old.
        include:
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-22.04 }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-22.04-arm }
          - { target: x86_64-apple-darwin, runner: macos-15-intel }
          - { target: aarch64-apple-darwin, runner: macos-15 }
          - { target: x86_64-pc-windows-msvc, runner: windows-2022, suffix: .exe }
    env:
      TARGET: ${{ matrix.target }}
      SUFFIX: ${{ matrix.suffix }}
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"

      - name: Build the binary, and run its demo
        env:
          PARCHIN_HOME: ${{ runner.temp }}/parchin
        run: |
          cargo build --locked --release --package parchin-cli --target "$TARGET"
          mkdir -p "parchin-$TARGET/completions" dist
          cp "target/$TARGET/release/parchin$SUFFIX" README.md CHANGELOG.md LICENSE-* "parchin-$TARGET"
          cp crates/text/training/README.md "parchin-$TARGET/MODEL.md"
          cd "parchin-$TARGET"
          ./parchin demo
          ./parchin man man1
          ./parchin completions bash >completions/parchin.bash
          ./parchin completions zsh >completions/_parchin
          ./parchin completions fish >completions/parchin.fish
          ./parchin completions powershell >completions/parchin.ps1
      - name: Pack it
        run: |
          if [[ $RUNNER_OS == Windows ]]; then
            7z a "dist/parchin-$TARGET.zip" "parchin-$TARGET"
          else
            tar -czf "dist/parchin-$TARGET.tar.gz" "parchin-$TARGET"
          fi

      - name: Build the wheel
        run: python -m pip wheel --no-deps --wheel-dir dist . -C "maturin.build-args=--compatibility pypi --target $TARGET"
      - name: Test the wheel against a real MCP server
        if: runner.os == 'Linux'
        run: scripts/test-wheel --wheel dist/*.whl
      - name: Install the wheel, and run its demo
        if: runner.os != 'Linux'
        working-directory: ${{ runner.temp }}
        run: |
          python -m pip install --no-index --find-links "$GITHUB_WORKSPACE/dist" parchin
          python -c "import parchin"
          parchin demo
      - name: Build the source distribution
        if: matrix.target == 'x86_64-unknown-linux-gnu'
        run: python -m pip install build && python -m build --sdist --outdir dist

      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  npm:
    name: Pack the npm packages
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: built
          merge-multiple: true
      - run: |
          for archive in built/parchin-{x86_64,aarch64}-*.tar.gz; do tar -xzf "$archive" -C built; done
          npm install --prefix typescript --no-package-lock
          scripts/pack-npm dist \
            linux-x64=built/parchin-x86_64-unknown-linux-gnu/parchin \
            linux-arm64=built/parchin-aarch64-unknown-linux-gnu/parchin \
            darwin-x64=built/parchin-x86_64-apple-darwin/parchin \
            darwin-arm64=built/parchin-aarch64-apple-darwin/parchin
      - uses: actions/upload-artifact@v4
        with:
          name: npm
          path: dist
          if-no-files-found: error

  release:
    name: Draft the release
    if: github.event_name == 'push'
    needs: [sources, build, npm]
    runs-on: ubuntu-24.04
    permissions:
      attestations: write
      contents: write
      id-token: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: sha256sum -- * >../SHA256SUMS
        working-directory: dist
      - uses: actions/attest-build-provenance@v3
        with:
          subject-checksums: SHA256SUMS
      - env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes SHA256SUMS dist/*
