name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  images:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
      packages: write
    outputs:
      probe: ${{ steps.push.outputs.probe }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the package's version
        run: test "$GITHUB_REF_NAME" = "v$(python3 -c 'import gpu_probe; print(gpu_probe.__version__)')"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push
        id: push
        run: |
          for target in probe cli; do
            image="ghcr.io/${GITHUB_REPOSITORY,,}/$target:${GITHUB_REF_NAME#v}"
            docker buildx build --push --platform linux/amd64,linux/arm64 --target "$target" --tag "$image" \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
            echo "$target=$image" >> "$GITHUB_OUTPUT"
          done

  executables:
    needs: images
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
    env:
      DIST_ARGS: --default-image ${{ needs.images.outputs.probe }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      # An executable needs a glibc as new as the one that it was built with. AlmaLinux 8 has 2.28.
      - name: Build for Linux
        if: runner.os == 'Linux'
        run: |
          docker run --rm --env DIST_ARGS --volume "$PWD:/src" --workdir /src almalinux:8 sh -ec '
            dnf install --assumeyes binutils gcc make python3.12 python3.12-pip
            make dist PYTHON=python3.12'
      - uses: actions/setup-python@v6
        if: runner.os == 'macOS'
        with:
          python-version: "3.12"
      - name: Build for macOS
        if: runner.os == 'macOS'
        run: make dist
      - name: Try it
        run: |
          dist/kubectl-gpu_top --demo
          dist/kubectl-gpu_top audit --demo --output html > /dev/null
      - uses: actions/upload-artifact@v4
        with:
          name: executable-${{ matrix.runner }}
          path: dist/*.tar.gz
          if-no-files-found: error
      - uses: actions/upload-artifact@v4
        if: matrix.runner == 'ubuntu-24.04'
        with:
          name: wheel
          path: dist/*.whl
          if-no-files-found: error

  release:
    needs: executables
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Write the Krew manifest and the checksums
        run: |
          python -m pip install PyYAML
          home="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          python -m scripts.krew dist/*.tar.gz --homepage "$home" --url-base "$home/releases/download/$GITHUB_REF_NAME"
          cd dist
          sha256sum -- *.tar.gz *.whl *.yaml > SHA256SUMS
      - name: Publish
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
