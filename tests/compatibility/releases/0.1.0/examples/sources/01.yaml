skills:
  - id: release-build
    category: rust
    level: L2
    title: Building a release
    tools: [cargo]
    content: |
      Build with --locked, so that CI and your machine use the same versions.
