# For a tag such as v1.2.3: makes the release's files, and publishes them under the repository that this runs in.
name: release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: write
  packages: write

jobs:
  release:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # scripts/tools gets buf and helm with it. The runner has buildah and skopeo.
      - uses: mamba-org/setup-micromamba@v2

      - name: Make the files
        run: |
          rustup default "$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)"
          image=ghcr.io/${GITHUB_REPOSITORY,,}
          echo "SVCOPS_IMAGE=$image" >>"$GITHUB_ENV"
          SVCOPS_IMAGE=$image SVCOPS_TAG=$GITHUB_REF_NAME scripts/release "$RUNNER_TEMP/files"

      - name: Publish them
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          skopeo copy "oci-archive:$(echo "$RUNNER_TEMP"/files/*.oci.tar)" "docker://$SVCOPS_IMAGE:${GITHUB_REF_NAME#v}"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes "$RUNNER_TEMP"/files/*
