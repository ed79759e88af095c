# For a tag, it builds and tests the wheels, and attaches them to a draft release.
# docs/releasing.md has the steps around it.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    container: debian:12
    timeout-minutes: 90
    steps:
      - name: Install git
        run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: scripts/wheel
      - uses: actions/upload-artifact@v6
        with:
          name: dist-${{ matrix.machine }}
          path: dist
          if-no-files-found: error

  # These machines have none of the libraries that the build had.
  test:
    needs: wheel
    strategy:
      fail-fast: false
      matrix:
        machine: [x86_64, aarch64]
        python: ["3.11", "3.x"]
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v6
        with:
          name: dist-${{ matrix.machine }}
          path: dist
      - run: pip install --no-cache-dir pytest torch
      - name: Install the wheel, and run the README's examples
        run: >-
          RUSHLIGHT_WHEEL=$(realpath dist/*.whl)
          pytest -m slow test/python/test_package.py -k "test_the_wheel or test_what"

  site:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: scripts/site
      - uses: actions/upload-artifact@v6
        with:
          name: site
          path: build-site
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [test, site]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v6
        with:
          pattern: dist-*
      - name: Check that the tag names the version that was built
        run: ls "dist-x86_64/rushlight-${GITHUB_REF_NAME#v}.tar.gz"
      - name: Make a draft release
        run: >-
          gh release create "$GITHUB_REF_NAME" dist-*/*.whl dist-x86_64/*.tar.gz
          --repo "$GITHUB_REPOSITORY" --draft --verify-tag --title "$GITHUB_REF_NAME"
          --notes "CHANGELOG.md lists the changes."
        env:
          GH_TOKEN: ${{ github.token }}
